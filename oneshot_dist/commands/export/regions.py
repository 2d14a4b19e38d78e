"""The face regions that people and other programs have put in XMP, and which face each one is on."""

import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

from oneshot_dist.commands.export.rdf import Element, field, find

Face = dict[str, Any]  # a row of the tags table
Area = tuple[float, float, float, float]  # centre x and y, width and height, as fractions of the stored image

MWG_REGIONS = ".//mwg-rs:RegionList/*/rdf:li"


class Label(NamedTuple):
    """A region that is not this program's. If it once was, `face_id` is the face that it was written for."""

    name: str
    area: Area | None
    face_id: str = ""

    def is_on(self, face: Face) -> bool:
        """Returns whether this region marks the face.

        Programs draw a face's box in different sizes, so each box need only hold the other's centre.
        """
        if self.face_id == face["face_id"]:
            return True
        if self.area is None:
            return False
        x, y, width, height = self.area
        face_x, face_y, face_width, face_height = stored_area(face)
        return (
            abs(x - face_x) <= min(width, face_width) / 2 and abs(y - face_y) <= min(height, face_height) / 2
        )

    def contradicts(self, face: Face) -> bool:
        """Returns whether this region disagrees with the face's name.

        A region with no name says nothing, unless someone took this program's name off it.
        """
        return bool(self.name or self.face_id) and not same_name(self.name, face["person"])


def read_labels(rdf: Element, face: Face) -> Iterator[Label]:
    """Yields the MWG, Microsoft and IPTC face regions. `face` gives the size of the image."""
    size = stored_size(face)
    for region in find(rdf, MWG_REGIONS):
        if field(region, "mwg-rs:Type") in ("Face", ""):
            yield Label(
                field(region, "mwg-rs:Name"), mwg_area(region, size), field(region, "oneshot:CorrectedFaceId")
            )
    for region in find(rdf, ".//MPRI:Regions/*/rdf:li"):
        box = _numbers(field(region, "MPReg:Rectangle").split(","))
        yield Label(field(region, "MPReg:PersonDisplayName"), _centred(box))
    for region in find(rdf, ".//Iptc4xmpExt:ImageRegion/*/rdf:li"):
        box = _numbers([field(region, f"Iptc4xmpExt:rb{side}") for side in "XYWH"])
        if field(region, "Iptc4xmpExt:rbUnit") == "pixel":
            box = _as_fractions(box, size)
        for name in find(region, ".//Iptc4xmpExt:PersonInImage//rdf:li/text()"):
            yield Label(name.strip(), _centred(box))


def mwg_area(region: Element, size: tuple[int, int]) -> Area | None:
    area = _numbers([field(region, f"stArea:{side}") for side in "xywh"])
    return _as_fractions(area, size) if field(region, "stArea:unit") == "pixel" else area


def same_name(first: str, second: str) -> bool:
    """Returns whether two names are equal apart from letter case, spacing and folder names' underscores."""

    def words(name: str) -> list[str]:
        return unicodedata.normalize("NFC", name).casefold().replace("_", " ").split()

    return words(first) == words(second)


def stored_size(face: Face) -> tuple[int, int]:
    """Returns the image's width and height as it is stored, before EXIF turns it."""
    width, height = face["image_width"], face["image_height"]
    return (height, width) if face["orientation"] >= 5 else (width, height)


def stored_area(face: Face) -> Area:
    """Returns the face's centre and size for MWG, as fractions of the image before EXIF turns it."""
    w, h = face["width"] / face["image_width"], face["height"] / face["image_height"]
    x, y = face["left"] / face["image_width"] + w / 2, face["top"] / face["image_height"] + h / 2
    x = 1 - x if face["orientation"] in (2, 3, 6, 7) else x
    y = 1 - y if face["orientation"] in (3, 4, 7, 8) else y
    return (y, x, h, w) if face["orientation"] >= 5 else (x, y, w, h)


def _numbers(texts: list[str]) -> Area | None:
    try:
        x, y, width, height = map(float, texts)
    except ValueError:
        return None
    return x, y, width, height


def _as_fractions(box: Area | None, size: tuple[int, int]) -> Area | None:
    return box and (box[0] / size[0], box[1] / size[1], box[2] / size[0], box[3] / size[1])


def _centred(box: Area | None) -> Area | None:
    """Converts a box that is given by its top left corner."""
    return box and (box[0] + box[2] / 2, box[1] + box[3] / 2, box[2], box[3])
