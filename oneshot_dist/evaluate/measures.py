"""The one-shot paper's measures, and those that matter among strangers."""

from typing import Any

import numpy as np


def most_answers(correct: np.ndarray, scores: np.ndarray, precision: float) -> tuple[int, int]:
    """The most faces that one threshold answers at this precision, and how many of those are right."""
    order = np.argsort(-scores)
    right, answered = np.cumsum(correct[order]), np.arange(1, len(order) + 1)
    separable = np.diff(scores[order], append=-np.inf) < 0  # no threshold splits equal scores
    allowed = np.flatnonzero(separable & (right / answered >= precision))
    return (int(answered[allowed[-1]]), int(right[allowed[-1]])) if len(allowed) else (0, 0)


def closed_set(correct: np.ndarray, scores: np.ndarray, photos: int) -> dict[str, Any]:
    """`photos` includes those that were never scored, which count as misses."""
    return {
        "photos": photos,
        "top1": _ratio(correct.sum(), photos),
        "coverage_at_99": _ratio(most_answers(correct, scores, 0.99)[0], photos),
        "coverage_at_99_9": _ratio(most_answers(correct, scores, 0.999)[0], photos),
    }


def best_recall(correct: np.ndarray, scores: np.ndarray, known_photos: int) -> float | None:
    """Recall at 99% precision over all faces, with the best threshold in hindsight."""
    return _ratio(most_answers(correct, scores, 0.99)[1], known_photos)


def at_threshold(correct: np.ndarray, named: np.ndarray, known_photos: int) -> dict[str, Any]:
    right = (correct & named).sum()
    return {
        "named": int(named.sum()),
        "precision": _ratio(right, named.sum()),
        "recall": _ratio(right, known_photos),
    }


def _ratio(part: int, whole: int) -> float | None:
    return float(part / whole) if whole else None
