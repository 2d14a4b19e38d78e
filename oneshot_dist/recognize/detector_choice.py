"""Chooses the detector that finds faces for a model."""

from typing import NamedTuple

import numpy as np

from oneshot_dist.errors import BadImageError
from oneshot_dist.faces.finder import WHOLE_IMAGE, read_detector
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.records import sha256
from oneshot_dist.messages import notice

_LARGEST_CROP = 400


class DetectorChoice(NamedTuple):
    """A detector's ONNX file, or None if each image is taken whole for one face."""

    detector: bytes | None
    name: str  # stored with each row; a file found in another way is searched again
    largest_crop: int | None

    @classmethod
    def choose(cls, choice: str | None, model: Model) -> DetectorChoice:
        """Returns the detector that the user chose, or else the one stored with the model."""
        detector = read_detector(choice) if choice else model.read_detector()
        if detector:
            return cls(detector, sha256(detector)[:16], None)
        if choice:
            return cls(None, WHOLE_IMAGE[0], None)
        # Unless told that they are crops, a model with no detector must not take whole photos for faces.
        notice("This model was made from crops, so each image is one face. For photos, add --detector yunet.")
        return cls(None, WHOLE_IMAGE[1], max(_LARGEST_CROP, model.manifest.crop_size))

    def require_crop(self, photo: np.ndarray) -> None:
        """Refuses an image that is too large to be taken for a crop of one face."""
        if self.largest_crop and max(photo.shape) > self.largest_crop:
            raise BadImageError("not_a_crop", "the model has no detector; add --detector yunet, or none")
