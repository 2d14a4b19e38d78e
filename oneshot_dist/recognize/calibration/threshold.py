"""Fits the lowest score that names people at a wanted precision, given a share of strangers.

At 99% precision among 90% strangers, only about one stranger in a thousand may be named. Few
galleries have enough trials to count that, so the tail of the impostor scores is fitted instead.
"""

import math
from statistics import NormalDist

import numpy as np

from oneshot_dist.formats.model.threshold import Evidence, NamingGoal, Threshold

_TAIL_SCORES = 200
_ENOUGH_TO_COUNT = 30
ENOUGH_GENUINE = 20
_MIN_PEOPLE = 3
_LEAST_EVENTS = 5  # With fewer, the fitted bound means nothing and the floor applies instead.
# A small gallery is treated as larger: it has too few pairs to show a look-alike, and meets more strangers.
_SMALL_GALLERY = 200
_SCORES_AN_EVENT = 3  # One pair of look-alikes scores high several times: both ways, and per photo.


def fit_threshold(evidence: Evidence, goal: NamingGoal, classes: int) -> Threshold:
    """Returns the naming and review thresholds that meet `goal` among this many enrolled people."""
    value, basis = _lowest_safe_score(evidence, goal, classes)
    # The review band only selects faces for a person to check, so it needs no margin of confidence.
    lenient = goal.model_copy(update={"precision": goal.review_precision, "confidence": 0.5, "value": None})
    review = _lowest_safe_score(evidence, lenient, classes)[0]
    if review is not None and value is not None and review >= value:
        review = None
    return Threshold(value=value, review=review, basis=basis, goal=goal, evidence=evidence)


def people_lacking(evidence: Evidence, goal: NamingGoal, classes: int) -> int:
    """Estimates how many more people's faces would give a threshold, or 0 if more would not help."""
    if evidence.people < _MIN_PEOPLE or evidence.impostor_pairs < 4:
        return max(1, _MIN_PEOPLE - evidence.people)
    for times in (1, 2, 4, 8, 16, 32, 64):
        if len(_safe_scores(evidence, goal, classes, times)):
            return (times - 1) * evidence.people
    return 0


def least_recall(evidence: Evidence, goal: NamingGoal, score: float) -> float:
    """Returns a lower bound on the recall at a threshold of `score`, at the goal's confidence."""
    return float(_recalls(evidence, np.array([score]), NormalDist().inv_cdf(goal.confidence), 1)[0])


def _lowest_safe_score(evidence: Evidence, goal: NamingGoal, classes: int) -> tuple[float | None, str]:
    if goal.value is not None:
        return goal.value, "set by threshold.value"
    wanted = f"{goal.precision:.4g} precision with {goal.strangers:.4g} strangers"
    if lacking := people_lacking(evidence, goal, classes):
        return None, (
            f"{wanted} needs photos of about {lacking:,} more people whom the embedder has not trained on, "
            f"and there are {evidence.people:,}. Add people or photos of strangers, or set threshold.value"
        )
    if not len(safe := _safe_scores(evidence, goal, classes)):
        cause = "the embedder is weak, or someone is enrolled under two names"
        return None, f"no score gives {wanted}: {cause}. A lower precision may have one"
    sureness = f"at {goal.confidence:.4g} confidence, from {evidence.people:,} people"
    return round(float(safe[0]), 4), f"{wanted} among {classes:,} enrolled, {sureness}"


def _safe_scores(evidence: Evidence, goal: NamingGoal, classes: int, times: int = 1) -> np.ndarray:
    """Returns the thresholds that meet `goal`, supposing `times` as much evidence of the same kind."""
    z = NormalDist().inv_cdf(goal.confidence)
    scores, pair_rates = _false_match_rates(evidence, z, times)
    recalls = _recalls(evidence, scores, z, times)
    right = (1 - goal.strangers) * recalls
    counted = classes if evidence.from_sample else max(classes, min(_SMALL_GALLERY, 10 * classes))
    wrong = (1 - right) * counted * pair_rates  # a known face that is missed can be misnamed too
    return scores[(right > 0) & (right >= goal.precision * (right + wrong))]


def _recalls(evidence: Evidence, scores: np.ndarray, z: float, times: int) -> np.ndarray:
    """Returns Wilson's lower bound on the recall at each score, or at most a half if trials are few."""
    genuine, trials = evidence.genuine_scores, evidence.genuine_trials * times
    passing = len(genuine) - np.searchsorted(genuine, scores)
    if trials < ENOUGH_GENUINE:
        return (passing + 1) / (len(genuine) + 1) / 2
    return np.where(passing, wilson_lower_bound(passing / len(genuine), trials, z), 0)


def wilson_lower_bound(share: np.ndarray | float, trials: float, z: float) -> np.ndarray:
    doubt = z * np.sqrt(share * (1 - share) / trials + (z / trials / 2) ** 2)
    return (share + z**2 / trials / 2 - doubt) / (1 + z**2 / trials)


def _false_match_rates(evidence: Evidence, z: float, times: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns candidate thresholds, and upper bounds on the chance that a stranger matches one person."""
    mean, pairs = max(evidence.impostor_mean, 0), evidence.impostor_pairs
    top = np.array(evidence.top_impostor_scores[: pairs // 4 + 1])
    scores = np.linspace(min(max(top[-1], mean), 1), 1, 2000)[:-1]
    depths, tail = _tail_depth(scores, mean), _tail_depth(top[: _TAIL_SCORES + 1], mean)

    events = times * max(_LEAST_EVENTS, min((len(tail) - 1) / _SCORES_AN_EVENT, evidence.people))
    scale = max((tail[:-1] - tail[-1]).mean(), 1e-9) / _gamma_quantile(events, -z)
    fitted = (len(tail) - 1) / pairs * np.exp(np.minimum(tail[-1] - depths, 0) / scale)
    # A few top scores can be low by luck, so the tail is never taken to be lighter than that of random
    # directions: in this many dimensions, or in as few as make them scatter like all the scores.
    variance = max(evidence.impostor_variance / max(1 - mean, 1e-9) ** 2, 1e-9)
    deviations = np.minimum((scores - mean) * evidence.dims**0.5, np.sqrt(depths / variance))
    floor = np.vectorize(math.erfc)(deviations / 2**0.5) / 2

    counts = len(top) - np.searchsorted(top[::-1], scores)
    counted = counts / pairs * _gamma_quantile(times * (counts + 1) / _SCORES_AN_EVENT, z)
    rates = np.where(counts >= _ENOUGH_TO_COUNT, counted, np.maximum(fitted, floor))
    return scores, np.maximum.accumulate(rates[::-1])[::-1]


def _gamma_quantile(shape: np.ndarray | float, z: float) -> np.ndarray:
    """Returns Wilson and Hilferty's quantile of a gamma variable with mean 1, at the normal deviate `z`."""
    return np.maximum(1 - 1 / (9 * shape) + z / (3 * np.sqrt(shape)), 0.01) ** 3


def _tail_depth(scores: np.ndarray, mean: float) -> np.ndarray:
    """Maps scores to a scale on which random directions have an exponential tail, in any dimension."""
    return -np.log(1 - ((scores - mean) / max(1 - mean, 1e-9)).clip(0, 1 - 1e-9) ** 2)
