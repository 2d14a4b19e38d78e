"""Finds the faces in a photo with YuNet on the CPU, at as many scales as the photo needs."""

import cv2
import numpy as np

from oneshot_dist.faces.detect.geometry import (
    MIN_CONFIDENCE,
    STRIDES,
    Faces,
    cell_confidences,
    distinct_faces,
    faces_in_cells,
    level_sizes,
    padded_size,
    read_network,
)


class CpuDetector:
    """Runs YuNet on the CPU. It is safe to call from several threads."""

    def __init__(self, onnx_bytes: bytes, source: str) -> None:
        from oneshot_dist.faces.detect.cpu.network import Network  # importing Numba takes most of a second

        self._network = Network(read_network(onnx_bytes, source))

    def __call__(self, photo: np.ndarray) -> Faces:
        """Returns the faces in an RGB photo, most confident first."""
        level, found = photo, []
        for height, width in level_sizes(photo.shape[0], photo.shape[1]):
            level = _shrunk(level, height, width)
            scale = np.array([photo.shape[1] / width, photo.shape[0] / height], np.float32)
            for stride, grid in zip(STRIDES, self._network(level, *padded_size(height, width)), strict=True):
                heads = grid.reshape(-1, grid.shape[2])
                cells = np.flatnonzero(cell_confidences(heads) >= MIN_CONFIDENCE)
                found.append(faces_in_cells(cells, stride, grid.shape[1], heads[cells]).scaled(scale))
        return distinct_faces(Faces.joined(found))


def _shrunk(photo: np.ndarray, height: int, width: int) -> np.ndarray:
    """Shrinks by halves and then interpolates the rest.

    OpenCV averages quickly only by whole factors. Below a factor of 2, interpolation skips no pixel.
    """
    while photo.shape[0] >= 2 * height and photo.shape[1] >= 2 * width:
        photo = cv2.resize(photo, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return photo if photo.shape[:2] == (height, width) else cv2.resize(photo, (width, height))
