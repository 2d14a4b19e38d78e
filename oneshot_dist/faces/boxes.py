"""Measures and clips boxes, which are given as left, top, width and height."""

import numpy as np


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the intersection over union of every pair of boxes, as a [first, second] matrix."""
    a, b = first[:, None], second[None]
    sides = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(min=0).prod(-1)
    return shared / (a[..., 2:].prod(-1) + b[..., 2:].prod(-1) - shared).clip(min=1e-9)


def whole_pixels(boxes: np.ndarray, width: int, height: int) -> np.ndarray:
    """Returns the part of each box that lies inside the photo, rounded to whole pixels."""
    corners = np.stack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
    starts, ends = corners.clip(0, [width, height]).round().astype(int)
    return np.hstack([starts, ends - starts])
