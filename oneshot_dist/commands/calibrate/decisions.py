"""Derives a threshold from the review decisions on an archive's faces."""

import math
from statistics import NormalDist

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.formats.model.threshold import NamingGoal
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.columns import joined
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import DECIDING_COLUMNS, NameResolver
from oneshot_dist.formats.tables import look_up, with_column
from oneshot_dist.recognize.calibration.threshold import fit_threshold, wilson_lower_bound
from oneshot_dist.recognize.enrolment.learnt_views import scores_without_themselves

_EDGES = np.linspace(-1, 1, 101)


def goal_from_decisions(model: Model, results: Results, goal: NamingGoal) -> tuple[NamingGoal, int]:
    """Returns a goal that gives the threshold which the decisions support, and the number of decisions.

    The goal sets the share of strangers rather than a fixed value where it can, so that the threshold goes
    on following the gallery's size.
    """
    faces, right, judged = _tally(model, results)
    least = lowest_supported_score(faces, right, judged, goal)
    if least is None:
        needed = math.ceil(NormalDist().inv_cdf(goal.confidence) ** 2 * goal.precision / (1 - goal.precision))
        raise OneShotError(
            f"{results.root}: {judged.sum():,} decisions, {right.sum():,} of them for the candidate, "
            f"cannot show {goal.precision:.4g} precision. That takes at least {needed:,} right names "
            "from a page made with --named, and more for each wrong one. The model is unchanged"
        )
    for odds in np.geomspace(1e-2, 1e5, 300):
        candidate = goal.model_copy(update={"strangers": float(odds / (1 + odds))})
        value = fit_threshold(model.manifest.threshold.evidence, candidate, int(model.is_active.sum())).value
        if value is not None and value >= least:
            return candidate, int(judged.sum())
    return goal.model_copy(update={"value": least}), int(judged.sum())


def lowest_supported_score(
    faces: np.ndarray, right: np.ndarray, judged: np.ndarray, goal: NamingGoal
) -> float | None:
    """Returns the lowest threshold that reaches the goal's precision, given counts by band of score.

    Some bands are reviewed far more than others, so a judged face stands for its band's faces, and for
    those of any bands above that have none judged.
    """
    lowest, uncounted, total, good, squares = None, 0, 0, 0.0, 0.0
    z = NormalDist().inv_cdf(goal.confidence)
    for band in reversed(range(len(faces))):
        uncounted += faces[band]
        if judged[band]:
            weight, uncounted = uncounted / judged[band], 0
            total, good = total + weight * judged[band], good + weight * right[band]
            squares += weight**2 * judged[band]
            if wilson_lower_bound(good / total, total**2 / squares, z) >= goal.precision:
                lowest = round(float(_EDGES[band]), 4)
    return lowest


def _tally(model: Model, results: Results) -> np.ndarray:
    """Counts by band of score the nameable faces, those judged right, and all that were judged."""
    manifest, resolver, counts = results.manifest, NameResolver(results), np.zeros((3, len(_EDGES) - 1), int)
    galleries = [key for key, naming in manifest.namings.items() if naming.training == model.manifest.id]
    is_of_model = pc.field("gallery").isin(pa.array(galleries, pa.string()))
    views = scores_without_themselves(model)
    for bucket in results.buckets:
        rows = results.read(bucket, DECIDING_COLUMNS).filter(is_of_model)
        # A face that was learnt from would vouch for itself, unlike the new faces that the threshold is for.
        fair_scores = look_up(
            joined(rows["face_id"], rows["candidate_id"]),
            joined(views["face_id"], views["person_id"]),
            views["score"],
        )
        is_current = pc.equal(rows["gallery"], model.manifest.gallery)
        rows = with_column(
            rows, "score", pc.coalesce(pc.if_else(is_current, fair_scores, None), rows["score"])
        )
        rows = resolver.decide(rows.filter(resolver.is_nameable(rows)))
        # Regions are no fair sample, since one that names a stranger neither confirms nor rejects anyone.
        judged = rows.filter(pc.field("basis").isin(["review"]) | (pc.field("decision") == "rejected"))
        right = judged.filter(pc.equal(judged["person_id"], resolver.current(judged["candidate_id"])))
        counts += [
            np.histogram(faces["score"].to_numpy().clip(-1, 1), _EDGES)[0] for faces in (rows, right, judged)
        ]
    return counts
