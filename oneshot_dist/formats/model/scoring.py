"""How a model version records the constants that turn a feature and the class rows into scores."""

from pydantic import BaseModel


class ClassifierChoice(BaseModel):
    """The `classifier` settings of `train`, as the model stores them."""

    kind: str
    corrected: bool
    views: bool
    neighbours: int
    hybrid_switch: float


class NTupleShape(BaseModel):
    """The `ntuple` settings of `train`, as the model stores them."""

    kind: str
    metric: str
    best_first: bool
    tuples: int
    tuple_size: int
    vectors: int
    levels: int | None
    table_gib: float


class Scoring(BaseModel):
    classifier: ClassifierChoice
    ntuple: NTupleShape
    tuple_positions: list[list[int]]
    feature_length: float | None
    weight_norm: float  # the mean over base people
    cohort_classes: int  # The cohort, who stand for strangers, is spread over this many first classes.
    usual_impostor: float  # the cohort's own mean score with its nearest impostors
    impostor_spread: float
