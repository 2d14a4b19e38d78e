"""Finds the faces in a photo and cuts out their aligned crops."""

import numpy as np

from oneshot_dist.errors import BadImageError
from oneshot_dist.faces.align import TEMPLATE, TEMPLATE_SIZE, align, resize_crop
from oneshot_dist.faces.detect.cpu.detector import CpuDetector
from oneshot_dist.faces.detect.geometry import Faces
from oneshot_dist.faces.labelled_face import FaceChoice, labelled_face
from oneshot_dist.faces.quality import LEAST_QUALITY, face_spectra, is_recognisable, recognisability
from oneshot_dist.files.hub import read_model_file
from oneshot_dist.files.images import encode_crop

# Results record one of these in place of a detector: the user gave crops, or the model has no detector.
WHOLE_IMAGE = ("none", "unstated")


def read_detector(choice: str) -> bytes | None:
    """Returns the file that `--detector` names. It is checked now, so a wrong one fails before any work."""
    if choice == "none":
        return None
    detector = read_model_file(choice, "--detector")
    CpuDetector(detector, choice)
    return detector


class FaceFinder:
    """Finds and crops faces on the CPU. With no detector, each image is one face that is already cropped."""

    def __init__(self, detector: bytes | None, crop_size: int) -> None:
        self._detector = None if detector is None else CpuDetector(detector, "the detector")
        self._crop_size = crop_size

    def find(self, photo: np.ndarray) -> Faces:
        if self._detector:
            return self._detector(photo)
        height, width = photo.shape[:2]
        landmarks = TEMPLATE * [width, height] / TEMPLATE_SIZE
        whole = np.array([[0, 0, width, height]], np.float32)
        return Faces(whole, landmarks[None].astype(np.float32), np.ones(1, np.float32))

    def crop(self, photo: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        if self._detector:
            return align(photo, landmarks, self._crop_size)
        return resize_crop(photo, self._crop_size)

    def labelled_crop(self, photo: np.ndarray, choice: FaceChoice) -> np.ndarray:
        """Returns the crop of the face that the photo's label means, however poor it is."""
        return self.crop(photo, self._labelled(photo, choice).landmarks[0])

    def enrolment_jpeg(self, photo: np.ndarray, choice: FaceChoice) -> bytes:
        """Returns the labelled face's crop as it is stored, or refuses an unrecognisable face."""
        return self.jpeg_of(photo, self._labelled(photo, choice))

    def jpeg_of(self, photo: np.ndarray, face: Faces) -> bytes:
        """Does what `enrolment_jpeg` does, for one face that has already been found."""
        crop = self.crop(photo, face.landmarks[0])
        if self._detector:
            _require_recognisable(crop, face)
        return encode_crop(crop)

    def _labelled(self, photo: np.ndarray, choice: FaceChoice) -> Faces:
        faces = self.find(photo)
        return faces.select([labelled_face(faces.boxes, photo.shape[1], photo.shape[0], choice)])


def _require_recognisable(crop: np.ndarray, face: Faces) -> None:
    scores = recognisability(face_spectra(crop[None]), len(crop), face.landmarks, face.confidences)
    quality = scores.quality.item()
    if not is_recognisable(quality):
        badly_posed = "tilted, upside down, turned away or partly hidden"
        cause = "blurred or too small" if scores.is_blurred[0] else badly_posed
        raise BadImageError(
            "unrecognisable",
            f"the face is unrecognisable: it seems {cause} (quality {quality:.3f}, below {LEAST_QUALITY})",
        )
