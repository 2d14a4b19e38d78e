"""Decodes images, and finds and aligns their faces, on the CPU."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.boxes import whole_pixels
from oneshot_dist.faces.detect.geometry import Faces
from oneshot_dist.faces.finder import FaceFinder
from oneshot_dist.files.images import content_hash, decode_with_orientation
from oneshot_dist.recognize.detector_choice import DetectorChoice

Row = dict[str, Any]


class Detections(NamedTuple):
    """The faces that were found in one image, with their aligned crops."""

    content: str  # a hash of the image
    width: int  # upright
    height: int
    orientation: int
    faces: Faces
    crops: np.ndarray | Tensor  # [faces, size, size, 3] bytes

    def pixel_boxes(self) -> list[tuple[int, int, int, int]]:
        """Returns the left, top, width and height of every face, in whole pixels."""
        return whole_pixels(self.faces.boxes, self.width, self.height).tolist()

    def rows(self, file: Row) -> list[Row]:
        """Returns a results row for every face, which starts with the fields of `file`."""
        image = file | {
            "status": "ok",
            "content": self.content,
            "image_width": self.width,
            "image_height": self.height,
            "orientation": self.orientation,
        }
        points, confidences = self.faces.landmarks.reshape(-1, 10).tolist(), self.faces.confidences.tolist()
        return [
            image
            | dict(zip(("left", "top", "width", "height"), box, strict=True))
            | {
                "face_id": content_hash(f"{self.content} {box}".encode()),
                "landmarks": marks,
                "detection_score": score,
            }
            for box, marks, score in zip(self.pixel_boxes(), points, confidences, strict=True)
        ]


class CpuFaceSearch:
    GROUP = 32  # files to pass to `images` at a time

    def __init__(self, detector_choice: DetectorChoice, crop_size: int, resources: WorkerResources) -> None:
        self._finder, self._detector_choice = FaceFinder(detector_choice.detector, crop_size), detector_choice
        self._map = ThreadPoolExecutor(resources.threads).map if resources.threads > 1 else map

    def images(self, files: list[bytes]) -> list[Detections | BadImageError]:
        """Returns each file's faces, or the error that says why it cannot be used."""
        return list(self._map(self._image, files))

    def frame(self, pixels: np.ndarray, content: str = "") -> Detections:
        """Returns the faces in upright RGB pixels, whose hash is `content`."""
        self._detector_choice.require_crop(pixels)
        return self._search(pixels, content, 1)

    def _image(self, data: bytes) -> Detections | BadImageError:
        try:
            photo, orientation = decode_with_orientation(data)
            self._detector_choice.require_crop(photo)
        except BadImageError as error:
            return error
        return self._search(photo, content_hash(data), orientation)

    def _search(self, photo: np.ndarray, content: str, orientation: int) -> Detections:
        faces = self._finder.find(photo)
        crops = np.array([self._finder.crop(photo, landmarks) for landmarks in faces.landmarks], np.uint8)
        return Detections(content, photo.shape[1], photo.shape[0], orientation, faces, crops)
