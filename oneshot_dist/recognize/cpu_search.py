"""From images' bytes to their faces and aligned crops, on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.workers import Seat
from oneshot_dist.faces.boxes import whole_pixels
from oneshot_dist.faces.detect.geometry import Faces
from oneshot_dist.faces.finder import FaceFinder
from oneshot_dist.files.images import content_hash, decode_with_orientation
from oneshot_dist.recognize.detector_choice import Sight

Row = dict[str, Any]


class Seen(NamedTuple):
    content: str
    width: int  # upright
    height: int
    orientation: int
    faces: Faces
    crops: np.ndarray | Tensor  # [faces, size, size, 3] bytes

    def rows(self, file: Row) -> list[Row]:
        """One for each face."""
        image = file | {
            "status": "ok",
            "content": self.content,
            "image_width": self.width,
            "image_height": self.height,
            "orientation": self.orientation,
        }
        where = f"{file['path']} {file.get('member')} {file.get('moment')} {self.content}"
        boxes = whole_pixels(self.faces.boxes, self.width, self.height).tolist()
        points, confidences = self.faces.landmarks.reshape(-1, 10).tolist(), self.faces.confidences.tolist()
        return [
            image
            | dict(zip(("left", "top", "width", "height"), box, strict=True))
            | {
                "face_id": content_hash(f"{where} {box}".encode()),
                "landmarks": marks,
                "detection_score": score,
            }
            for box, marks, score in zip(boxes, points, confidences, strict=True)
        ]


class HostSearch:
    GROUP = 32

    def __init__(self, sight: Sight, crop_size: int, seat: Seat) -> None:
        self._finder, self._sight = FaceFinder(sight.detector, crop_size), sight
        self._map = ThreadPoolExecutor(seat.threads).map if seat.threads > 1 else map

    def images(self, files: list[bytes]) -> list[Seen | BadImageError]:
        return list(self._map(self._image, files))

    def frame(self, pixels: np.ndarray, content: str = "") -> Seen:
        self._sight.require_crop(pixels)
        return self._search(pixels, content, 1)

    def _image(self, data: bytes) -> Seen | BadImageError:
        try:
            photo, orientation = decode_with_orientation(data)
            self._sight.require_crop(photo)
        except BadImageError as error:
            return error
        return self._search(photo, content_hash(data), orientation)

    def _search(self, photo: np.ndarray, content: str, orientation: int) -> Seen:
        faces = self._finder.find(photo)
        crops = np.array([self._finder.crop(photo, landmarks) for landmarks in faces.landmarks], np.uint8)
        return Seen(content, photo.shape[1], photo.shape[0], orientation, faces, crops)
