"""Computes the one-shot paper's measures, and those that matter among strangers."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

# For base and low-shot people: a mask of their faces, and their number of photos, skipped ones included.
Groups = dict[str, tuple[np.ndarray, int]]


class Classifier(NamedTuple):
    """A classifier's title, and the columns that hold its answer and its confidence."""

    title: str
    row: str
    confidence: str

    def answers(self, faces: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        """Returns whether the answer for each face is right, and the confidence in it."""
        return faces[self.row].to_numpy() == faces["truth"].to_numpy(), faces[self.confidence].to_numpy()


CLASSIFIERS = {
    "mlr": Classifier("MLR", "mlr_row", "mlr_score"),
    "softmax": Classifier("MLR, by probability", "mlr_row", "softmax_rank_score"),
    "ntuple": Classifier("n-tuple", "ntuple_row", "ntuple_rank_score"),
    "knn": Classifier("KNN", "knn_row", "knn_rank_score"),
    "hybrid": Classifier("MLR + KNN", "hybrid_row", "hybrid_rank_score"),
}


def precision_curve(correct: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers of faces answered and answered rightly at each threshold, highest first."""
    order = np.argsort(-scores)
    ends = np.flatnonzero(np.append(scores[order][1:] < scores[order][:-1], True)[: len(order)])
    return ends + 1, np.cumsum(correct[order])[ends]


def most_answers(correct: np.ndarray, scores: np.ndarray, precision: float) -> tuple[int, int]:
    """Returns the most faces that one threshold answers at this precision, and how many are right."""
    answered, right = precision_curve(correct, scores)
    allowed = np.flatnonzero(right / answered >= precision)
    return (int(answered[allowed[-1]]), int(right[allowed[-1]])) if len(allowed) else (0, 0)


def closed_set(correct: np.ndarray, scores: np.ndarray, photos: int) -> dict[str, Any]:
    """Returns top-1 accuracy and coverage. `photos` includes unscored ones, which count as misses."""
    return {
        "photos": photos,
        "top1": _ratio(correct.sum(), photos),
        "coverage_at_99": _ratio(most_answers(correct, scores, 0.99)[0], photos),
        "coverage_at_99_9": _ratio(most_answers(correct, scores, 0.999)[0], photos),
    }


def best_recall(correct: np.ndarray, scores: np.ndarray, known_photos: int) -> float | None:
    """Returns the recall at 99% precision over all faces, with the best threshold in hindsight."""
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
