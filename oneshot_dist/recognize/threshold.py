"""The lowest score that names people at a wanted precision, given a share of strangers.

At 99% precision among 90% strangers, only about one stranger in a thousand may be named. Few
galleries have enough trials to count that, so the tail of the impostor scores is fitted instead.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.spec import ThresholdSpec
from oneshot_dist.store.model import Threshold

TAIL_SCORES = 200
_MIN_PEOPLE = 3
_SAFETY = 2  # aim at half the false names that the precision allows


class Evidence(NamedTuple):
    """From faces that the embedder never trained on."""

    top_impostor_scores: Tensor  # descending: the highest cosines of a face with someone else's centre
    impostor_mean: float
    impostor_variance: float
    impostor_pairs: int
    genuine_scores: Tensor  # cosines between two photos of one person
    people: int  # whose faces were tried
    classes: int
    dims: int


def fit_threshold(evidence: Evidence, wanted: ThresholdSpec) -> Threshold:
    if wanted.value is not None:
        return Threshold(value=wanted.value, basis="set by threshold.value")
    remedy = "Add people or photos of strangers, or set threshold.value."
    tail = min(TAIL_SCORES, evidence.impostor_pairs // 4)
    if evidence.people < _MIN_PEOPLE or not tail:
        shortage = f"a threshold needs {_MIN_PEOPLE} people whom the embedder has not trained on"
        return Threshold(value=None, basis=f"{shortage}, and there are {evidence.people}. {remedy}")

    scores, false_rates = _false_naming_rates(evidence, tail)
    genuine = evidence.genuine_scores.double().sort().values
    passing = len(genuine) - torch.searchsorted(genuine, scores)
    recalls = (passing + 0.5) / (len(genuine) + 1)  # one half, when there is no genuine trial
    right, wrong = (1 - wanted.strangers) * recalls, wanted.strangers * false_rates * _SAFETY
    safe = right >= wanted.precision * (right + wrong)
    goal = f"{wanted.precision:.4g} precision with {wanted.strangers:.4g} strangers"
    if not safe.any():
        cause = "the embedder is weak, the people are too few, or someone is enrolled under two names"
        return Threshold(value=None, basis=f"no score gives {goal}: {cause}. {remedy}")
    return Threshold(
        value=round(float(scores[safe][0]), 4), basis=f"{goal}, fitted on {evidence.people} people"
    )


def _false_naming_rates(evidence: Evidence, tail: int) -> tuple[Tensor, Tensor]:
    """Candidate thresholds, and at each an upper estimate of the chance that a stranger is named."""
    mean, top = max(evidence.impostor_mean, 0), evidence.top_impostor_scores[: tail + 1].double()
    scores = torch.linspace(min(max(float(top[-1]), mean), 1), 1, 2000, dtype=torch.float64)[:-1]
    depths = _tail_depth(top, mean)
    scale = (depths[:-1] - depths[-1]).mean().clamp(min=1e-9)
    # Averaging over the doubt in that scale gives a Lomax tail, which is heavier the less is known.
    independent = min(tail, evidence.people)
    excess = (_tail_depth(scores, mean) - depths[-1]) / scale
    fitted = tail / evidence.impostor_pairs * (1 + excess / independent) ** -independent
    # A few top scores can be low by luck, so the tail is never taken to be lighter than that of random
    # directions: in this many dimensions, or in as few as make them scatter like all the scores.
    variance = max(evidence.impostor_variance / max(1 - mean, 1e-9) ** 2, 1e-9)
    deviations = (scores - mean) * evidence.dims**0.5, (_tail_depth(scores, mean) / variance).sqrt()
    floor = torch.special.ndtr(-torch.minimum(*deviations))
    return scores, evidence.classes * torch.maximum(fitted, floor)


def _tail_depth(cosines: Tensor, mean: float) -> Tensor:
    """Between random directions, in any number of dimensions, this has an exponential tail."""
    above = ((cosines - mean) / max(1 - mean, 1e-9)).clamp(0, 1 - 1e-9)
    return -(1 - above**2).log()
