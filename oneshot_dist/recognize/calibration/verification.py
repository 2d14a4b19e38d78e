"""Measures how well features tell whether two faces show the same person."""

from typing import Any

import numpy as np

from oneshot_dist.faces.pairs import Pairs

_FALSE_ACCEPT_RATES = (0.1, 0.01, 0.001, 0.0001)


def verify(features: np.ndarray, pairs: Pairs) -> dict[str, Any]:
    """Returns the cross-validated accuracy, and true accept rates at fixed false accept rates.

    `features` has a row for each of `pairs.crops`. A pair that lacks a face is judged different.
    """
    directions = features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
    usable = (pairs.sides >= 0).all(1)
    scores = np.where(usable, (directions[pairs.sides[:, 0]] * directions[pairs.sides[:, 1]]).sum(1), -2)
    accuracies = []
    for fold in np.array_split(np.arange(len(scores)), pairs.folds):
        threshold = _best_threshold(np.delete(scores, fold), np.delete(pairs.same, fold))
        accuracies.append(np.mean((scores[fold] > threshold) == pairs.same[fold]))
    impostors = np.sort(scores[~pairs.same])[::-1]
    return {
        "pairs": len(scores),
        "pairs_lacking_a_face": int((~usable).sum()),
        "accuracy": float(np.mean(accuracies)),
        "accuracy_deviation": float(np.std(accuracies)),
        "tar_at_far": {
            f"{rate:g}": float(np.mean(scores[pairs.same] > impostors[allowed]))
            for rate in _FALSE_ACCEPT_RATES
            if (allowed := int(rate * len(impostors) + 1e-9))  # Skip rates that need more pairs.
        },
    }


def _best_threshold(scores: np.ndarray, same: np.ndarray) -> float:
    values = np.unique(scores)
    candidates = np.concatenate([[-1.5], (values[1:] + values[:-1]) / 2, values[-1:]])
    accepted = same.sum() - np.searchsorted(np.sort(scores[same]), candidates, "right")
    refused = np.searchsorted(np.sort(scores[~same]), candidates, "right")
    return float(candidates[(accepted + refused).argmax()])
