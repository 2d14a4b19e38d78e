"""Measures how recognisable a detected face is, from 0 to 1.

An embedder maps blurred, upside-down and misaligned faces to a few points of its feature space, so
they resemble one another whoever they show. Such a face must be neither enrolled nor named.

The measure uses the aligned crop, the landmarks and YuNet's confidence. Its constants were chosen on
the training photos of the LFW one-shot split and on degraded copies of them.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

LEAST_QUALITY = 0.5

# The part of an aligned crop that runs from the brows to the chin, as shares of the crop's side.
_FACE_ROWS, _FACE_COLUMNS = (36 / 112, 104 / 112), (24 / 112, 88 / 112)
# Frequencies are those of a cosine transform, in half cycles across that part.
_FREQUENCIES = 20
_RADII = np.hypot(*np.mgrid[:_FREQUENCIES, :_FREQUENCIES])
_LAYOUT_BAND = (_RADII >= 2) & (_RADII < 9)
_COARSE_BAND = (_RADII >= 3) & (_RADII < 10)
_FINE_BAND = (_RADII >= 10) & (_RADII < 20)
_SMALLEST_CROP_WITH_DETAIL = 32  # A smaller crop has too few pixels to hold the fine band.

# The largest terms of the mean upright face in the layout band, by vertical and horizontal frequency.
_MEAN_FACE = {
    (0, 6): -0.30,
    (1, 2): -0.12,
    (1, 4): 0.18,
    (2, 0): -0.18,
    (3, 0): 0.11,
    (4, 0): 0.57,
    (4, 4): -0.20,
    (5, 0): 0.49,
    (6, 0): 0.22,
    (6, 2): -0.11,
    (6, 4): -0.12,
    (6, 6): 0.16,
    (7, 0): -0.16,
    (8, 2): -0.15,
}

# A face is as likely aligned as not when its confidence, with these two credits, reaches the midpoint.
_LAYOUT_CREDIT, _PROFILE_CREDIT = 0.06, 0.15
_ALIGNED_MIDPOINT, _ALIGNED_SLOPE = 0.908, 100
_PROFILE_EYE_SPACING = 0.7  # Eyes closer than this, as a share of their height above the mouth, are turned.

# A face of the usual confidence is as likely sharp as not at this ratio of fine to coarse contrast.
_SHARP_MIDPOINT, _SHARP_SLOPE = 0.15, 7.5
_USUAL_CONFIDENCE, _CONFIDENCE_SLOPE = 0.92, 75
_BLURRED_RATIO = 0.25  # Hardly any sharp face has a lower ratio. It only words the reason for a refusal.

_TINY = 1e-6  # This keeps a crop of one flat colour from dividing by zero.


class Recognisability(NamedTuple):
    """Each field has a value for every face. The first two are scores from 0 to 1."""

    aligned: np.ndarray  # The crop shows an upright face with its features where the embedder expects them.
    sharp: np.ndarray  # The crop holds enough fine detail to tell people apart.
    is_blurred: np.ndarray  # Lack of detail, rather than pose, is the likely cause of a low quality.

    @property
    def quality(self) -> np.ndarray:
        """The values are float32, as results store them, so that every reader compares the same number."""
        return (self.aligned * self.sharp).astype(np.float32)


def is_recognisable(quality: float | None) -> bool:
    """A face has no quality if no detector found it, and such a face is not held back."""
    return quality is None or quality >= LEAST_QUALITY


def face_spectra(crops: Any, as_floats: Callable[[Any], Any] = np.float32) -> Any:
    """Returns the [n, 20, 20] lowest frequencies of the faces in [n, size, size, 3] RGB crops.

    This is the only step that reads pixels. It takes NumPy arrays, or tensors if `as_floats` makes
    float32 tensors on their device.
    """
    size = crops.shape[1]
    rows, columns = (
        slice(round(start * size), round(end * size)) for start, end in (_FACE_ROWS, _FACE_COLUMNS)
    )
    face = as_floats(crops[:, rows, columns])
    grey = face[..., 0] + face[..., 1] + face[..., 2]
    return as_floats(_cosines(grey.shape[1])) @ grey @ as_floats(_cosines(grey.shape[2]).T)


def recognisability(
    spectra: np.ndarray, crop_size: int, landmarks: np.ndarray, confidences: np.ndarray
) -> Recognisability:
    """Scores faces from their `face_spectra`, their [n, 5, 2] landmarks and the detector's confidences."""
    # YuNet puts upright landmarks even on a face that is upside down, but it is less confident there.
    # It is also less confident of a profile, whose landmarks are right, so a profile gets credit.
    credit = _LAYOUT_CREDIT * _likeness_to_mean_face(spectra) + _PROFILE_CREDIT * _turn_to_profile(landmarks)
    aligned = _sigmoid(_ALIGNED_SLOPE * (confidences + credit - _ALIGNED_MIDPOINT))
    if crop_size < _SMALLEST_CROP_WITH_DETAIL:
        return Recognisability(aligned, np.ones_like(aligned), np.zeros(len(aligned), bool))

    # Noise adds fine contrast to a blurred face but no confidence, so the two are weighed together.
    fine, coarse = (np.linalg.norm(spectra[:, band], axis=1) for band in (_FINE_BAND, _COARSE_BAND))
    detail = np.log(fine / (coarse + _TINY) / _SHARP_MIDPOINT + _TINY)
    sharp = _sigmoid(_SHARP_SLOPE * detail + _CONFIDENCE_SLOPE * (confidences - _USUAL_CONFIDENCE))
    return Recognisability(aligned, sharp, fine <= _BLURRED_RATIO * coarse)


@cache
def _cosines(pixels: int) -> np.ndarray:
    """Returns the cosine transform's [frequencies, pixels] basis, with zeros for those that would alias."""
    frequencies, places = np.arange(_FREQUENCIES)[:, None], (np.arange(pixels) + 0.5) / pixels
    return np.cos(np.pi * frequencies * places) * (frequencies < pixels)


def _likeness_to_mean_face(spectra: np.ndarray) -> np.ndarray:
    """Returns a correlation from -1 to 1. Terms are weighted by frequency, so that lighting counts little."""
    layout = spectra * (_RADII * _LAYOUT_BAND)
    down, across = zip(*_MEAN_FACE, strict=True)
    products = layout[:, down, across] @ np.array(list(_MEAN_FACE.values()))
    return products / (np.linalg.norm(layout, axis=(1, 2)) + _TINY)


def _turn_to_profile(landmarks: np.ndarray) -> np.ndarray:
    """Returns 0 for a face seen from the front, and more as the eyes close up towards a profile."""
    eyes, mouth = landmarks[:, :2], landmarks[:, 3:]
    spacing = np.linalg.norm(eyes[:, 0] - eyes[:, 1], axis=1)
    height = np.linalg.norm(eyes.mean(1) - mouth.mean(1), axis=1)
    return np.maximum(0, _PROFILE_EYE_SPACING - spacing / (height + _TINY))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(logits / 2)) / 2
