"""Cuts the labelled face out of each photo that is to be enrolled."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.faces.batch_cropping import crop_photos
from oneshot_dist.faces.finder import FaceFinder
from oneshot_dist.faces.labelled_face import FaceChoice
from oneshot_dist.files.images import encode_crop
from oneshot_dist.files.photos import read_photo_file
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.detector_choice import DetectorChoice

MAX_PHOTOS = 50_000


class Refusal(NamedTuple):
    """Says why a photo cannot be enrolled."""

    reason: str
    faces: list[bytes]  # These are the crops of all the photo's faces, if it has any.


type Crops = Mapping[str, bytes | Refusal]  # by path


def crop_faces(
    model: Model, paths: list[str], detector: DetectorChoice, choice: FaceChoice, ambiguity_advice: str
) -> dict[str, bytes | Refusal]:
    """Returns each photo's crop, as the model would store it, or the reason why there is none."""
    finder = FaceFinder(detector.detector, model.manifest.crop_size)

    def crop(photo: np.ndarray) -> bytes | Refusal:
        detector.require_crop(photo)
        try:
            return finder.enrolment_jpeg(photo, choice)
        except BadImageError as error:
            advice = f". {ambiguity_advice}" if error.status == "ambiguous" else ""
            faces = [encode_crop(finder.crop(photo, marks)) for marks in finder.find(photo).landmarks]
            return Refusal(error.detail + advice, faces)

    crops = crop_photos(
        paths, lambda path: read_photo_file(path, Location(path).entry().size), crop, local_cores()
    )
    return {
        path: Refusal(result.detail, []) if isinstance(result, BadImageError) else result
        for path, result in zip(paths, crops, strict=True)
    }
