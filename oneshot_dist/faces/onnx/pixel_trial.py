"""Chooses the pixel format of an ONNX embedder by trying each format on the user's faces.

The right format is the one that best separates two pictures of one person from pictures of other people.
A wrong range ruins an embedder, so a few faces expose it. A wrong channel order costs only a few percent,
so the formats that are still in doubt are tried on more and more faces.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from oneshot_dist.faces.onnx.embedder import OnnxEmbedder
from oneshot_dist.faces.onnx.pixel_formats import PIXEL_FORMATS
from oneshot_dist.faces.views import view
from oneshot_dist.messages import notice

MOST_PEOPLE = 128
_FEWEST_PEOPLE = 3
_ROUND_SIZES = (8, 48, MOST_PEOPLE)

# A format is dropped when it trails the leader by this many standard errors, and by a share of the leader's
# score. The standard error of a small sample is itself unreliable, so the share is then much larger.
_STANDARD_ERRORS = 3
_SMALL_SAMPLE = 16
_SHARE_IN_SMALL_SAMPLE = 0.25
_SHARE_IN_LARGE_SAMPLE = 0.01

# Without this floor, a format that gives every face nearly the same feature could still score well.
_LEAST_SPREAD = 0.02


class FacePair(NamedTuple):
    """Two RGB crops of one person."""

    first: np.ndarray
    second: np.ndarray

    @classmethod
    def of(cls, crops: Sequence[np.ndarray]) -> FacePair:
        """Pairs the first two crops, or a lone crop with its mirror image."""
        return cls(crops[0], crops[1] if len(crops) > 1 else view(crops[0], 1))


def choose_pixel_format(embedder: OnnxEmbedder, read_pairs: Callable[[], list[FacePair]]) -> str:
    """Returns the name of the embedder's format, and tells the user how it was chosen.

    `read_pairs` gives one pair for each person. It is called only if the format is not already known.
    """
    if embedder.pixels_known_from:
        chosen, reason = embedder.pixels, f"according to {embedder.pixels_known_from}"
    else:
        pairs = read_pairs()
        remaining = _formats_not_ruled_out(embedder, pairs)
        chosen = min(remaining, key=lambda name: _departures(name, embedder.pixels))
        reason = "which did best in a trial on your faces"
        if others := [name for name in remaining if name != chosen]:
            reason = (
                f"the most usual of the formats that your faces did not rule out (also {', '.join(others)})"
            )
    notice(f"{embedder.source} is given {PIXEL_FORMATS[chosen]} (embedder_pixels={chosen}), {reason}.")
    return chosen


def _departures(name: str, conventional: str) -> int:
    """Counts the properties in which a format differs from the conventional one."""
    return sum(
        ours != usual for ours, usual in zip(PIXEL_FORMATS[name], PIXEL_FORMATS[conventional], strict=True)
    )


def _formats_not_ruled_out(embedder: OnnxEmbedder, pairs: list[FacePair]) -> list[str]:
    if len(pairs) < _FEWEST_PEOPLE:
        return list(PIXEL_FORMATS)
    features: dict[str, list[np.ndarray]] = {name: [] for name in PIXEL_FORMATS}
    for start, stop in zip((0, *_ROUND_SIZES), _ROUND_SIZES, strict=False):
        if len(features) == 1 or start >= len(pairs):
            break
        crops = np.stack([crop for pair in pairs[start:stop] for crop in pair])
        for name, batches in features.items():
            batches.append(embedder(crops, name))
        scores = {name: _separation(np.concatenate(batches)) for name, batches in features.items()}
        leader = max(scores.values(), key=np.mean)
        features = {name: features[name] for name in features if not _clearly_trails(scores[name], leader)}
    return list(features)


def _separation(features: np.ndarray) -> np.ndarray:
    """Returns how far each pair's cosine is above its cosines with other people, in standard deviations.

    Rows 2i and 2i + 1 of `features` are pair i.
    """
    features = np.nan_to_num(features, posinf=0, neginf=0).astype(np.float64)  # A wrong range can overflow.
    directions = features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-12)
    cosines = directions[0::2] @ directions[1::2].T
    people = len(cosines)
    impostors = cosines[~np.eye(people, dtype=bool)].reshape(people, people - 1)
    return (cosines.diagonal() - impostors.mean(axis=1)) / (impostors.std(axis=1) + _LEAST_SPREAD)


def _clearly_trails(scores: np.ndarray, leader: np.ndarray) -> bool:
    gaps = leader - scores
    share = _SHARE_IN_SMALL_SAMPLE if len(gaps) < _SMALL_SAMPLE else _SHARE_IN_LARGE_SAMPLE
    standard_error = gaps.std(ddof=1) / np.sqrt(len(gaps))
    return bool(gaps.mean() > max(_STANDARD_ERRORS * standard_error, share * abs(leader.mean())))
