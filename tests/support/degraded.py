"""Photos that nobody could be recognised from, and a model that has been taught some."""

import secrets

import cv2
import numpy as np
from PIL import Image

from oneshot_dist.faces.finder import FaceFinder
from oneshot_dist.files.images import decode_photo, encode_crop
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.enrolment.revision import Enrolment, enrol


def blurred(photo, sigma=7):
    return Image.fromarray(cv2.GaussianBlur(np.asarray(Image.open(photo)), (0, 0), sigma))


def turned(photo, degrees):
    return Image.open(photo).rotate(degrees, Image.Resampling.BILINEAR)


def poor_enrolments(assets):
    """Returns a blurred, an upside-down and a tilted photo, each in a folder named for its person."""
    return sorted(assets.glob("data/awkward/poor-enrolment/add/*/*.jpg"))


def enrol_unchecked(root, photos):
    """Enrols each photo as a new person whatever its quality, as the first release did."""
    model = Model.open(Location.of(root))
    finder, enrolments = FaceFinder(model.read_detector(), model.manifest.crop_size), []
    for photo in photos:
        crop = encode_crop(finder.labelled_crop(decode_photo(photo.read_bytes()), "central"))
        person = {"person_id": secrets.token_hex(8), "name": photo.parent.name, "labels": []}
        enrolments.append(Enrolment(person, [], [{"person_id": person["person_id"], "jpeg": crop}]))
    Model.revise(model.root, lambda latest: enrol(latest, enrolments, "add").manifest)
