"""A model's threshold, the evidence behind it, and the rule that turns a score into a name.

The evidence is stored so that the threshold can be fitted again when the gallery's size changes.
"""

from collections.abc import Sequence
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from oneshot_dist.faces.quality import LEAST_QUALITY

_DUPLICATE = 0.93


class Evidence(BaseModel):
    """Statistics of the scores of faces that the embedder never trained on. They identify nobody."""

    top_impostor_scores: list[float]  # descending: the highest scores of a face with someone else
    impostor_mean: float
    impostor_variance: float
    impostor_pairs: int
    genuine_scores: list[float]  # ascending and evenly thinned: of a face with its true person
    genuine_trials: int
    people: int  # whose faces were impostors
    dims: int
    from_sample: bool = False  # given to calibrate, rather than drawn from the gallery

    @property
    def deviation(self) -> float:
        """Returns the impostor scores' standard deviation, or that of random directions if it is larger."""
        return max(self.impostor_variance, 1 / self.dims) ** 0.5

    @property
    def unlike(self) -> float:
        """Returns a score that two faces of one person seldom fall below."""
        return self.impostor_mean + 2.5 * self.deviation

    @property
    def duplicate(self) -> float:
        return duplicate_cosine(self.impostor_mean)

    def alike(self, classes: int) -> float:
        """Returns a score that hardly any pair among this many different people exceeds.

        Unlike the threshold, it is not pushed up by the very duplicates that it serves to find.
        """
        deviations = NormalDist().inv_cdf(1 - 0.1 / max(classes, 10) ** 2)
        return min(0.95, self.impostor_mean + self.deviation * deviations)


def duplicate_cosine(impostor_mean: float) -> float:
    """Returns a cosine above which two faces are taken for one picture, given strangers' mean cosine."""
    return impostor_mean + _DUPLICATE * (1 - impostor_mean)


class NamingGoal(BaseModel):
    """What a threshold is fitted for. The fields mean what the `threshold` settings of train do."""

    precision: float
    strangers: float
    confidence: float
    review_precision: float
    value: float | None


class Threshold(BaseModel):
    value: float | None  # None names nobody
    review: float | None  # from here up to `value`, a face is left for review
    basis: str  # how it was set, in words
    goal: NamingGoal
    evidence: Evidence

    def summary(self) -> dict[str, Any]:
        return {"threshold": self.value, "review_threshold": self.review, "threshold_basis": self.basis}


class Naming(NamedTuple):
    """Two masks over some faces. A face that is in neither is unknown."""

    named: np.ndarray
    review: np.ndarray


def can_be_named(
    widths: ArrayLike, qualities: ArrayLike | Sequence[float | None], least_width: int
) -> np.ndarray:
    """Returns which faces are wide and clear enough to name. A missing quality holds no face back."""
    return (_floats(widths) >= least_width) & ~(_floats(qualities) < LEAST_QUALITY)


def decide_naming(
    scores: ArrayLike,
    threshold: ArrayLike | None,
    review: ArrayLike | None = None,
    is_nameable: np.ndarray | bool = True,
) -> Naming:
    """Decides which faces are named and which are left for review.

    Each level is one value, or one for every face. No score reaches a level that is missing.
    """
    named, reaches_review = (
        (_floats(scores) >= _floats(level)) & is_nameable for level in (threshold, review)
    )
    return Naming(named, reaches_review & ~named)


def _floats(values: ArrayLike | Sequence[float | None] | None) -> np.ndarray:
    """Returns float32, as results store it, so that all callers agree. Nulls become NaN."""
    return np.asarray(values, np.float32)
