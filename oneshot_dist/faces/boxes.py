"""Boxes as left, top, width and height."""

import numpy as np


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """[first, second]: intersection over union."""
    a, b = first[:, None], second[None]
    sides = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(min=0).prod(-1)
    return shared / (a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - shared).clip(min=1e-9)


def whole_pixels(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    """The part of each box that lies inside the photo."""
    starts, ends = (
        each.clip(0, [width, height]).round().astype(int)
        for each in (boxes[:, :2], boxes[:, :2] + boxes[:, 2:])
    )
    return np.hstack([starts, ends - starts])
