"""The face regions that people and other programs have put in XMP, and which face each one is on."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from oneshot_dist.files.metadata.fields import person_name
from oneshot_dist.files.metadata.rdf import Element, field, find

Face = dict[str, Any]  # a row of the results
Area = tuple[float, float, float, float]  # centre x and y, width and height, as fractions of the stored image

MWG_REGIONS = ".//mwg-rs:RegionList/*/rdf:li"
_MICROSOFT_REGIONS = ".//MPRI:Regions/*/rdf:li"
_IPTC_REGIONS = ".//Iptc4xmpExt:ImageRegion/*/rdf:li"
_WHOLE_PICTURE = 0.5, 0.5, 1.0, 1.0
_SHAPE_TOLERANCE = 0.02  # Scaling a picture rounds its sides, which changes their ratio by less than this.


class Label(NamedTuple):
    """A region that is not this program's. If it once was, `face_id` is the face that it was written for."""

    name: str
    area: Area | None
    face_id: str = ""
    upright_area: Area | None = None  # where it is if it was drawn on the upright image, as its file suggests
    is_outdated: bool = False  # whether the picture has been cropped or turned since it was drawn

    @property
    def says_who(self) -> bool:
        """A region with no name says nothing, unless someone took this program's name off it."""
        return bool(self.name or self.face_id)

    def is_on(self, face: Face) -> bool:
        if self.face_id == face["face_id"]:
            return True
        return any(area and is_same_face(area, stored_area(face)) for area in (self.area, self.upright_area))


def is_same_face(first: Area, second: Area) -> bool:
    """Programs draw a face's box in different sizes, so each box need only hold the other's centre."""
    return all(
        abs(first[axis] - second[axis]) <= min(first[axis + 2], second[axis + 2]) / 2 for axis in (0, 1)
    )


def pair_with_faces(labels: list[Label], faces: list[Face]) -> dict[int, Label]:
    """Returns the region on each face that has one, by the face's number. A region marks only its nearest."""
    places = list(map(stored_area, faces))
    candidates = []
    for label in labels:
        if label.area == _WHOLE_PICTURE and len(faces) > 1:
            continue  # Some phones write such a region, which says nothing about which face is meant.
        for area in filter(None, (label.upright_area, label.area)):
            distances = [
                (math.dist(area[:2], place[:2]), number)
                for number, place in enumerate(places)
                if is_same_face(area, place)
            ]
            if distances:
                distance, number = min(distances)
                # Rounding lets the order decide between two standards' copies of one box.
                candidates.append((round(distance, 3), number, label))
                break
    paired: dict[int, Label] = {}
    for _, number, label in sorted(candidates, key=lambda candidate: candidate[0]):
        paired.setdefault(number, label)
    return paired


def has_regions(rdf: Element) -> bool:
    return find(rdf, f"boolean({MWG_REGIONS} | {_MICROSOFT_REGIONS} | {_IPTC_REGIONS})")


def read_labels(rdf: Element, face: Face) -> Iterator[Label]:
    """Yields the MWG, Microsoft and IPTC face regions. `face` gives the size and orientation of the image."""
    size = stored_size(face)
    drawn_on = _applied_to(rdf) or size
    fits = _has_same_shape(drawn_on, size)
    # MWG means the image as it is stored, but some programs draw on the upright one, and give its size.
    is_upright = not fits and face["orientation"] >= 5 and _has_same_shape(drawn_on, size[::-1])
    for _, label in regions_with_labels(rdf, drawn_on):
        upright_area = _as_stored(label.area, face["orientation"]) if is_upright and label.area else None
        yield label._replace(upright_area=upright_area, is_outdated=not fits and not is_upright)


def regions_with_labels(rdf: Element, size: tuple[float, float]) -> Iterator[tuple[Element, Label]]:
    """Yields each face region's element and its label. `size` is that of the image, for boxes in pixels."""
    for region in find(rdf, MWG_REGIONS):
        if field(region, "mwg-rs:Type") in ("Face", ""):
            name, face_id = field(region, "mwg-rs:Name"), field(region, "oneshot:CorrectedFaceId")
            yield region, Label(person_name(name), mwg_area(region, size), face_id)
    for region in find(rdf, _MICROSOFT_REGIONS):
        box = _box(field(region, "MPReg:Rectangle").split(","))
        yield region, Label(person_name(field(region, "MPReg:PersonDisplayName")), _centred(box))
    for region in find(rdf, _IPTC_REGIONS):
        box = _box([field(region, f"Iptc4xmpExt:rb{side}") for side in "XYWH"])
        if field(region, "Iptc4xmpExt:rbUnit") == "pixel":
            box = _as_fractions(box, size)
        for name in find(region, ".//Iptc4xmpExt:PersonInImage//rdf:li/text()"):
            yield region, Label(person_name(name), _centred(box))


def labels_of_any_size(rdf: Element) -> list[Label]:
    """Returns the regions without knowing the image's size, so only whether each has an area is of use."""
    return [label for _, label in regions_with_labels(rdf, (1, 1))]


def mwg_area(region: Element, size: tuple[float, float]) -> Area | None:
    area = _box([field(region, f"stArea:{side}") for side in "xywh"])
    return _as_fractions(area, size) if field(region, "stArea:unit") == "pixel" else area


def stored_size(face: Face) -> tuple[int, int]:
    """Returns the image's width and height as it is stored, before EXIF turns it."""
    width, height = face["image_width"], face["image_height"]
    return (height, width) if face["orientation"] >= 5 else (width, height)


def stored_area(face: Face) -> Area:
    """Returns the face's centre and size for MWG, as fractions of the image before EXIF turns it."""
    w, h = face["width"] / face["image_width"], face["height"] / face["image_height"]
    x, y = face["left"] / face["image_width"] + w / 2, face["top"] / face["image_height"] + h / 2
    return _as_stored((x, y, w, h), face["orientation"])


def _as_stored(upright: Area, orientation: int) -> Area:
    x, y, w, h = upright
    x = 1 - x if orientation in (2, 3, 6, 7) else x
    y = 1 - y if orientation in (3, 4, 7, 8) else y
    return (y, x, h, w) if orientation >= 5 else (x, y, w, h)


def _applied_to(rdf: Element) -> tuple[float, float] | None:
    """Returns the size of the image that the regions were drawn on, if the document gives it."""
    for dimensions in find(rdf, ".//mwg-rs:AppliedToDimensions"):
        if box := _box(["0", "0", field(dimensions, "stDim:w"), field(dimensions, "stDim:h")]):
            return box[2], box[3]
    return None


def _has_same_shape(first: tuple[float, float], second: tuple[float, float]) -> bool:
    return math.isclose(first[0] / first[1], second[0] / second[1], rel_tol=_SHAPE_TOLERANCE)


def _box(texts: list[str]) -> Area | None:
    try:
        x, y, width, height = map(float, texts)
    except ValueError:
        return None
    is_real = math.isfinite(x + y + width + height) and width > 0 and height > 0
    return (x, y, width, height) if is_real else None


def _as_fractions(box: Area | None, size: tuple[float, float]) -> Area | None:
    return box and (box[0] / size[0], box[1] / size[1], box[2] / size[0], box[3] / size[1])


def _centred(box: Area | None) -> Area | None:
    """Converts a box that is given by its top left corner."""
    return box and (box[0] + box[2] / 2, box[1] + box[3] / 2, box[2], box[3])
