"""Holds what the CPU and GPU detectors share: the sizes to search at, and how cells become faces."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from oneshot_dist.errors import OneShotError
from oneshot_dist.faces.detect.layers import Plan

MIN_CONFIDENCE = 0.7
MAX_SIDE = 2048  # larger photos are searched at this size; faces are still cut from the original

STRIDES = (8, 16, 32)
_OVERLAP = 0.3
_LARGEST_FACE = 320  # YuNet was trained on faces of about 10 to 300 pixels
_SCALE_STEP = 4


class Faces(NamedTuple):
    boxes: np.ndarray  # [n, 4]: left, top, width, height
    landmarks: np.ndarray  # [n, 5, 2]: eyes, nose, mouth corners
    confidences: np.ndarray  # [n]

    def select(self, rows: np.ndarray | list[int]) -> Faces:
        return Faces(self.boxes[rows], self.landmarks[rows], self.confidences[rows])

    def scaled(self, scale: np.ndarray) -> Faces:
        """Scales by factors across and down. `scale` is one pair for all the faces, or a pair for each."""
        return Faces(self.boxes * np.tile(scale, 2), self.landmarks * scale[..., None, :], self.confidences)

    @classmethod
    def joined(cls, parts: list[Faces]) -> Faces:
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def read_network(onnx_bytes: bytes, source: str) -> Plan:
    """Returns the steps of the network in a YuNet file, and refuses any other file."""
    from oneshot_dist.faces.detect.graph import read_plan
    from oneshot_dist.faces.onnx.loading import parse_onnx  # importing onnx takes most of a second

    try:
        return read_plan(parse_onnx(onnx_bytes, source), STRIDES)
    except (ValueError, LookupError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise OneShotError(f"{source}: not a YuNet detector (2023mar layout, fp32): {cause}") from None


def padded_size(height: int, width: int) -> tuple[int, int]:
    """Rounds the sides up to multiples of the largest stride, as the network requires."""
    return height + -height % STRIDES[-1], width + -width % STRIDES[-1]


def level_sizes(height: int, width: int) -> Iterator[tuple[int, int]]:
    """Yields the heights and widths at which a photo is searched, largest first."""
    scale = min(1, MAX_SIDE / max(height, width))
    while True:
        height, width, scale = max(1, round(height * scale)), max(1, round(width * scale)), 1 / _SCALE_STEP
        yield height, width
        if min(height, width) <= _LARGEST_FACE:
            return


def faces_in_cells(cells: np.ndarray, stride: int, columns: int, heads: np.ndarray) -> Faces:
    """Decodes cells of a grid. A cell's heads are 2 logits, a box's centre and log size, and 5 points."""
    origins = np.stack(np.divmod(cells, columns)[::-1], axis=1).astype(np.float32)
    sizes = np.exp(heads[:, 4:6]) * stride
    corners = (origins + heads[:, 2:4]) * stride - sizes / 2
    landmarks = (origins[:, None] + heads[:, 6:].reshape(-1, 5, 2)) * stride
    return Faces(np.hstack([corners, sizes]), landmarks, cell_confidences(heads))


def cell_confidences(heads: np.ndarray) -> np.ndarray:
    """Returns how sure the network is that each cell holds a face, from 0 to 1."""
    # This is the sigmoid, in a form that cannot overflow.
    is_face, is_object = ((1 + np.tanh(heads[:, logit] / 2)) / 2 for logit in (0, 1))
    return np.sqrt(is_face * is_object)


def distinct_faces(faces: Faces) -> Faces:
    """Keeps the most confident of the candidates that overlap."""
    kept = cv2.dnn.NMSBoxes(faces.boxes.tolist(), faces.confidences.tolist(), 0, _OVERLAP)
    return faces.select(np.asarray(kept, dtype=int))
