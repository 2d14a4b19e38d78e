"""Aligns a face by its five landmarks to the template that InsightFace and SFace embedders expect."""

import cv2
import numpy as np

_LARGEST_WARP = 2048
TEMPLATE_SIZE = 112
TEMPLATE = np.array(
    [(38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041)]
)


def similarity(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Returns the 2 x 3 rotation, scale and shift that best maps `source` to `target`, by least squares."""
    # As complex numbers the map is z -> a z + b, which cannot mirror.
    z, w = source @ [1, 1j], target @ [1, 1j]
    centred = z - z.mean()
    a = np.vdot(centred, w - w.mean()) / np.vdot(centred, centred).real
    b = w.mean() - a * z.mean()
    return np.array([[a.real, -a.imag, b.real], [a.imag, a.real, b.imag]])


def sampling(landmarks: np.ndarray, size: int) -> tuple[np.ndarray, int]:
    """Returns the matrix that warps a face to a crop a whole multiple too large, and that multiple.

    Warping samples without averaging, so a large face is warped at about its own size and then shrunk.
    """
    matrix = similarity(landmarks, TEMPLATE * size / TEMPLATE_SIZE)
    multiple = int(np.clip(1 / np.hypot(*matrix[0, :2]), 1, _LARGEST_WARP // size))
    matrix = matrix * multiple
    matrix[:, 2] += (multiple - 1) / 2
    return matrix, multiple


def align(photo: np.ndarray, landmarks: np.ndarray, size: int) -> np.ndarray:
    """Returns the [size, size, 3] crop that puts these landmarks on the template."""
    matrix, multiple = sampling(landmarks, size)
    return resize_crop(cv2.warpAffine(photo, matrix, (size * multiple, size * multiple)), size)


def resize_crop(image: np.ndarray, size: int) -> np.ndarray:
    """Resizes an image that is already a face crop."""
    method = cv2.INTER_AREA if min(image.shape[:2]) >= size else cv2.INTER_LINEAR
    return cv2.resize(image, (size, size), interpolation=method)
