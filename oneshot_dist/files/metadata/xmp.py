"""Puts names in XMP as IPTC `PersonInImage` and boxes as MWG regions, and takes them out again.

What this program writes is marked, so that it can be told from what people wrote:

- An entry of `PersonInImageWDetails` has an id that starts with `urn:oneshot-dist:person:`.
- `oneshot:AddedNames` lists the names in `PersonInImage` that were not there before.
- A region has a `oneshot:FaceId`, and a `oneshot:NameDigest` of the name that it was given. Once its name
  differs, a person has corrected it. It is then left alone, and has a `oneshot:CorrectedFaceId` instead.
- `oneshot:AddedRegions` lists the name digest and the box of each of those regions. digiKam writes
  all regions anew and drops their marks, but it keeps this list, by which they can still be told.
- `oneshot:CopyDigest` covers what was copied from the photo's own metadata. While it matches, nobody has
  edited the sidecar.
"""

import hashlib
import re
from collections.abc import Container
from contextlib import suppress
from typing import Self

from oneshot_dist.files.metadata import rdf
from oneshot_dist.files.metadata.fields import person_name
from oneshot_dist.files.metadata.rdf import Element, add_child, add_structure, field, find
from oneshot_dist.files.metadata.regions import (
    MWG_REGIONS,
    Face,
    Label,
    is_same_face,
    mwg_area,
    read_labels,
    regions_with_labels,
    stored_area,
    stored_size,
)
from oneshot_dist.files.names import name_key

OUR_ID = "urn:oneshot-dist:person:"
_OUR_PEOPLE = f"*/Iptc4xmpExt:PersonInImageWDetails/*/rdf:li[.//rdf:li[starts-with(., '{OUR_ID}')]]"
_OUR_REGIONS = f"{MWG_REGIONS}[.//oneshot:FaceId or .//@oneshot:FaceId]"
_ADDED_REGIONS = "*/oneshot:AddedRegions/*/rdf:li"
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_NOT_XML = re.compile("[\x00-\x1f\ufffe\uffff]")


class Xmp:
    """One XMP document. Making one raises ValueError if the bytes are not XMP."""

    def __init__(self, source: bytes | Element | None = None) -> None:
        """An element that is given is edited in place."""
        self._data = source if isinstance(source, bytes) else None
        self._rdf = source if isinstance(source, Element) else rdf.parse(source or rdf.EMPTY)
        self._values = rdf.values(self._rdf)
        self._copy_digest = field(self._rdf, "oneshot:CopyDigest")
        self._removed_regions: dict[str, Element] = {}

    def to_bytes(self) -> bytes:
        """Returns the document. If no value has changed, these are the bytes that it was made from."""
        is_unchanged = rdf.values(self._rdf) == self._values
        return self._data if self._data and is_unchanged else rdf.serialise(self._rdf)

    def face_ids(self) -> set[str]:
        """Returns the faces that this program's regions were written for."""
        return {field(region, "oneshot:FaceId") for region in find(self._rdf, _OUR_REGIONS)}

    def labels(self, face: Face) -> list[Label]:
        """Returns the face regions. Call `remove_ours` first, so that they are other people's."""
        return list(read_labels(self._rdf, face))

    def remove_rewritten_regions(self) -> None:
        """Removes the regions that this program wrote and another wrote again, unchanged but unmarked."""
        rewritten = [region for mark in find(self._rdf, _ADDED_REGIONS) for region in self._marked_by(mark)]
        for region in dict.fromkeys(rewritten):
            find(region, "..")[0].remove(region)

    def is_only_ours(self) -> bool:
        """Returns whether all that is left is nothing, or an unedited copy of the photo's own metadata."""
        return not self._other_values() or _digest(self._other_values()) == self._copy_digest

    def mark_as_copy(self) -> None:
        rdf.remove_field(self._rdf, "xmpNote:HasExtendedXMP")  # It points into the JPEG that held it.
        self._copy_digest = _digest(self._other_values()) if self._other_values() else ""

    def remove_ours(self, faces: list[Face]) -> None:
        """Removes all that this program wrote. `faces` are the photo's named faces as they are now."""
        self._mark_corrected_regions(faces)
        for region in find(self._rdf, _OUR_REGIONS):
            self._removed_regions[field(region, "oneshot:FaceId")] = region
            rdf.remove_item(region)
        for person in find(self._rdf, _OUR_PEOPLE):
            rdf.remove_item(person)
        self._remove_added_names({name.text for name in find(self._rdf, "*/oneshot:AddedNames/*/rdf:li")})
        self._remove_unused_marks()
        rdf.remove_field(self._rdf, "oneshot:CopyDigest")

    def remove_people(self, person_ids: Container[str], face_ids: Container[str]) -> None:
        """Removes what this program wrote about these people, who were named on the faces `face_ids`."""
        self._mark_corrected_regions([])
        names = set()
        for person in find(self._rdf, _OUR_PEOPLE):
            if field(person, "Iptc4xmpExt:PersonId").removeprefix(OUR_ID) in person_ids:
                names.add(field(person, "Iptc4xmpExt:PersonName"))
                rdf.remove_item(person)
        namesakes = names & set(self._written_names())
        for region in find(self._rdf, _OUR_REGIONS):
            name = field(region, "mwg-rs:Name")
            if name in names and (name not in namesakes or field(region, "oneshot:FaceId") in face_ids):
                rdf.remove_item(region)
        self._remove_added_names(names - namesakes)
        self._remove_unused_marks()

    def names_anyone(self) -> bool:
        return bool(self._written_names())

    def add(self, faces: list[Face], needing_regions: list[Face]) -> None:
        """Names the people of `faces`, and draws regions on those of them that have none."""
        description = rdf.add_description(self._rdf)
        if self._copy_digest and self.is_only_ours():
            add_child(description, "oneshot:CopyDigest", self._copy_digest)

        def bag(name: str) -> Element:
            found = find(self._rdf, f"*/{name}/*")
            return found[0] if found else add_child(add_child(description, name), "rdf:Bag")

        people = {face["person_id"]: _xml_name(face) for face in faces}
        for person_id, name in people.items():
            if name_key(name) not in (name_key(item.text or "") for item in bag("Iptc4xmpExt:PersonInImage")):
                add_child(bag("Iptc4xmpExt:PersonInImage"), "rdf:li", name)
                add_child(bag("oneshot:AddedNames"), "rdf:li", name)
            details = add_structure(bag("Iptc4xmpExt:PersonInImageWDetails"), "rdf:li")
            ids = add_child(add_child(details, "Iptc4xmpExt:PersonId"), "rdf:Bag")
            add_child(ids, "rdf:li", OUR_ID + person_id)
            languages = add_child(add_child(details, "Iptc4xmpExt:PersonName"), "rdf:Alt")
            add_child(languages, "rdf:li", name).set(_LANGUAGE, "x-default")
        for face in needing_regions:
            mark = self._add_region(self._region_list(description, face), face)
            add_child(bag("oneshot:AddedRegions"), "rdf:li", mark)

    def keep_boxes_of(self, earlier: Self) -> None:
        """Makes `add` draw each region where it was in that document, since someone may have moved it."""
        self._removed_regions = earlier._removed_regions

    def _add_region(self, regions: Element, face: Face) -> str:
        """Returns the region's entry for `oneshot:AddedRegions`."""
        name, earlier = _xml_name(face), self._removed_regions.get(face["face_id"])
        area = (None if earlier is None else mwg_area(earlier, stored_size(face))) or stored_area(face)
        region = add_structure(regions, "rdf:li", {"mwg-rs:Name": name, "mwg-rs:Type": "Face"})
        sides = {f"stArea:{side}": f"{value:.6f}" for side, value in zip("xywh", area, strict=True)}
        add_structure(region, "mwg-rs:Area", sides | {"stArea:unit": "normalized"})
        marks = {"oneshot:FaceId": face["face_id"], "oneshot:NameDigest": _name_digest(name)}
        add_structure(region, "mwg-rs:Extensions", marks)
        return " ".join([_name_digest(person_name(name)), *sides.values()])

    def _marked_by(self, mark: Element) -> list[Element]:
        """Returns the regions that have the name and the place of an entry of `oneshot:AddedRegions`."""
        with suppress(ValueError):
            digest, *sides = (mark.text or "").split()
            x, y, width, height = map(float, sides)
            return [
                region
                for region, label in regions_with_labels(self._rdf, (1, 1))
                if label.area
                and _name_digest(label.name) == digest
                and is_same_face(label.area, (x, y, width, height))
            ]
        return []

    def _remove_unused_marks(self) -> None:
        for mark in find(self._rdf, _ADDED_REGIONS):
            if not self._marked_by(mark):
                rdf.remove_item(mark)

    def _region_list(self, description: Element, face: Face) -> Element:
        if found := find(self._rdf, "*/mwg-rs:Regions//mwg-rs:RegionList/*"):
            return found[0]
        for listless in find(self._rdf, "*/mwg-rs:Regions"):
            listless.getparent().remove(listless)
        width, height = stored_size(face)
        regions = add_structure(description, "mwg-rs:Regions")
        dimensions = {"stDim:w": str(width), "stDim:h": str(height), "stDim:unit": "pixel"}
        add_structure(regions, "mwg-rs:AppliedToDimensions", dimensions)
        return add_child(add_child(regions, "mwg-rs:RegionList"), "rdf:Bag")

    def _mark_corrected_regions(self, faces: list[Face]) -> None:
        """Finds this program's regions whose name a person has changed, and marks them as corrected."""
        regions, written = find(self._rdf, _OUR_REGIONS), self._written_names()
        current = {face["face_id"]: _xml_name(face) for face in faces}
        # A region without a digest was given one of the names in the details, which list each person in
        # the order of their first region. If that order still holds, no name went to another's face.
        names = [field(region, "mwg-rs:Name") for region in regions]
        is_in_order = list(dict.fromkeys(names)) == list(dict.fromkeys(written))
        for position, (region, name) in enumerate(zip(regions, names, strict=True)):
            face_id = field(region, "oneshot:FaceId")
            if digest := field(region, "oneshot:NameDigest"):
                is_ours = digest == _name_digest(name)
            elif name not in written:
                is_ours = False
            elif current.get(face_id) == name:
                is_ours = True
            elif len(regions) == len(written):
                is_ours = name == written[position]
            else:
                is_ours = current.get(face_id) not in written and (is_in_order or face_id not in current)
            if not is_ours:
                rdf.remove_field(region, "oneshot:NameDigest")
                _rename_field(region, "oneshot:FaceId", "oneshot:CorrectedFaceId")

    def _written_names(self) -> list[str]:
        return [field(person, "Iptc4xmpExt:PersonName") for person in find(self._rdf, _OUR_PEOPLE)]

    def _remove_added_names(self, names: Container[str]) -> None:
        added = [item for item in find(self._rdf, "*/oneshot:AddedNames/*/rdf:li") if item.text in names]
        texts = {item.text for item in added}
        listed = find(self._rdf, "*/Iptc4xmpExt:PersonInImage/*/rdf:li")
        for item in added + [item for item in listed if item.text in texts]:
            rdf.remove_item(item)

    def _other_values(self) -> list[tuple[str, str]]:
        mark = rdf.qualified("oneshot:CopyDigest")
        return [(name, text) for name, text in rdf.values(self._rdf) if name != mark]


def _rename_field(structure: Element, old: str, new: str) -> None:
    for element in find(structure, f".//{old}"):
        element.tag = rdf.qualified(new)
    for element in find(structure, f"descendant-or-self::*[@{old}]"):
        element.set(rdf.qualified(new), element.attrib.pop(rdf.qualified(old)))


def _xml_name(face: Face) -> str:
    return _NOT_XML.sub(" ", face["person"]).strip()


def _name_digest(name: str) -> str:
    return _digest([("name", name)])


def _digest(values: list[tuple[str, str]]) -> str:
    text = "\0".join(part for pair in values for part in pair)
    return hashlib.sha256(text.encode()).hexdigest()[:16]
