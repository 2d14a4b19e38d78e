"""A model's threshold, with the evidence behind it, so that it can follow the gallery's size."""

from statistics import NormalDist
from typing import Any

from pydantic import BaseModel


class Evidence(BaseModel):
    """Scores of faces that the embedder never trained on. It says nothing of whose they were."""

    top_impostor_scores: list[float]  # descending: the highest scores of a face with someone else
    impostor_mean: float
    impostor_variance: float
    impostor_pairs: int
    genuine_scores: list[float]  # ascending and evenly thinned: of a face with its own person
    genuine_trials: int
    people: int  # whose faces were impostors
    dims: int
    from_sample: bool = False  # given to calibrate, rather than drawn from the gallery

    @property
    def deviation(self) -> float:
        return max(self.impostor_variance, 1 / self.dims) ** 0.5

    @property
    def unlike(self) -> float:
        """Two faces of one person seldom score lower."""
        return self.impostor_mean + 2.5 * self.deviation

    def alike(self, classes: int) -> float:
        """Hardly any pair among this many different people scores higher.

        Unlike the threshold, it is not pushed up by the very duplicates that it serves to find.
        """
        return min(
            0.95, self.impostor_mean + self.deviation * NormalDist().inv_cdf(1 - 0.1 / max(classes, 10) ** 2)
        )


class NamingGoal(BaseModel):
    """What a threshold is fitted for. The fields mean what the `threshold` settings of train do."""

    precision: float
    strangers: float
    confidence: float
    review_precision: float
    value: float | None


class Threshold(BaseModel):
    value: float | None  # None names nobody
    review: float | None  # from here up to `value`, a face is worth a person's look
    basis: str  # how it was set, in words
    goal: NamingGoal
    evidence: Evidence

    def decide(self, score: float) -> str:
        levels = {"named": self.value, "review": self.review}
        return next(
            (word for word, least in levels.items() if least is not None and score >= least), "unknown"
        )

    def summary(self) -> dict[str, Any]:
        return {"threshold": self.value, "review_threshold": self.review, "threshold_basis": self.basis}
