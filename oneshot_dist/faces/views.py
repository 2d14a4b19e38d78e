"""Makes fixed variations of a crop, which stand in for the photos that a low-shot person lacks."""

import cv2
import numpy as np

_GOLDEN_ANGLE = 2.39996


def view(crop: np.ndarray, number: int) -> np.ndarray:
    """View 0 is the crop, odd views are mirrored, and later ones are also turned, zoomed and shifted."""
    if number >= 2:
        size = len(crop)
        across, down = np.cos(number * _GOLDEN_ANGLE), np.sin(number * _GOLDEN_ANGLE)
        matrix = cv2.getRotationMatrix2D((size / 2, size / 2), 6 * across, 1 + 0.06 * down)
        matrix[:, 2] += 0.02 * size * np.array([down, across])
        crop = cv2.warpAffine(crop, matrix, (size, size), borderMode=cv2.BORDER_REPLICATE)
    return crop[:, ::-1] if number % 2 else crop
