"""Copies settings into the records that a model stores.

A setting can be renamed, but a stored field cannot. Every field is therefore copied by name here, so that
renaming a setting breaks this file instead of changing the stored format.
"""

from oneshot_dist.formats.model.embedders import NetworkShape
from oneshot_dist.formats.model.scoring import ClassifierChoice, NTupleShape
from oneshot_dist.formats.model.threshold import NamingGoal
from oneshot_dist.spec.train import ClassifierSpec, Network, NTupleSpec, ThresholdSpec


def network_shape(spec: Network) -> NetworkShape:
    return NetworkShape(architecture=spec.architecture, width=spec.width, standardize=spec.standardize)


def classifier_choice(spec: ClassifierSpec) -> ClassifierChoice:
    return ClassifierChoice(
        kind=spec.kind,
        corrected=spec.corrected,
        views=spec.views,
        neighbours=spec.neighbours,
        hybrid_switch=spec.hybrid_switch,
    )


def ntuple_shape(spec: NTupleSpec) -> NTupleShape:
    return NTupleShape(
        kind=spec.kind,
        metric=spec.metric,
        best_first=spec.best_first,
        tuples=spec.tuples,
        tuple_size=spec.tuple_size,
        vectors=spec.vectors,
        levels=spec.levels,
        table_gib=spec.table_gib,
    )


def naming_goal(spec: ThresholdSpec) -> NamingGoal:
    return NamingGoal(
        precision=spec.precision,
        strangers=spec.strangers,
        confidence=spec.confidence,
        review_precision=spec.review_precision,
        value=spec.value,
    )
