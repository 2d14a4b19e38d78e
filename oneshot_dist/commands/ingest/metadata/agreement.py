"""Finds the labels that are probably mistakes, because the face is unlike the person's other faces."""

import numpy as np

_DEVIATIONS = 3  # About one pair of different people in a thousand is more alike than this.
_MEDIAN_TO_DEVIATION = 1.4826
_PAIRS = 20_000
_FEWEST_PEOPLE = 3
_MOST_COMPARED = 512
_LEAST_SHARE = 0.25  # A person changes with age and pose, so a face need not resemble most of their others.


def disagreeing(features: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns which faces to leave out. A person's only face has nothing to disagree with."""
    features = features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-30)
    level, is_left_out = _same_person_cosine(features, labels), np.zeros(len(labels), bool)
    order = np.argsort(labels, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        if len(rows) > 1:
            is_left_out[rows] = ~_with_the_majority(features[rows], level)
    return is_left_out


def _same_person_cosine(features: np.ndarray, labels: np.ndarray) -> float:
    """Returns a cosine that different people seldom reach. It uses medians, as some labels are wrong."""
    centre, deviation = 0.0, features.shape[1] ** -0.5  # This is how random directions scatter.
    first, second = np.random.RandomState(0).randint(len(labels), size=(2, _PAIRS))
    is_other = labels[first] != labels[second]
    if len(np.unique(labels)) >= _FEWEST_PEOPLE and is_other.any():
        cosines = np.einsum("ij,ij->i", features[first[is_other]], features[second[is_other]])
        centre = float(np.median(cosines))
        deviation = max(deviation, _MEDIAN_TO_DEVIATION * float(np.median(np.abs(cosines - centre))))
    # A poor embedder scatters strangers so widely that no two faces would agree.
    return min(centre + _DEVIATIONS * deviation, (1 + centre) / 2)


def _with_the_majority(faces: np.ndarray, level: float) -> np.ndarray:
    """Returns which of one person's faces resemble their largest group. If two groups tie, none does."""
    compared = np.arange(min(len(faces), _MOST_COMPARED))  # The faces come in a random order.
    is_alike = faces @ faces[compared].T >= level
    is_alike[compared, compared] = True
    support = is_alike[compared].sum(1)
    in_group = is_alike[support.argmax()]
    is_kept = is_alike[:, in_group].mean(1) >= _LEAST_SHARE
    is_kept[compared[in_group]] = True
    has_rival = (support[~is_kept[compared]] == support.max()).any()
    return is_kept & ~has_rival
