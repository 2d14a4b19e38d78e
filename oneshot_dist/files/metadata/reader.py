"""Gathers what people have written about a photo, in its sidecars and in the photo itself."""

import io
from contextlib import suppress
from dataclasses import dataclass
from typing import IO

from oneshot_dist.files.metadata import rdf
from oneshot_dist.files.metadata.embedded import Embedded, read_embedded
from oneshot_dist.files.metadata.fields import caption_text, iso_date, person_name
from oneshot_dist.files.metadata.regions import (
    Face,
    Label,
    has_regions,
    labels_of_any_size,
    pair_with_faces,
    read_labels,
)
from oneshot_dist.files.metadata.xmp import Xmp

_CAPTIONS = (
    "*/dc:description/*/rdf:li[@xml:lang = 'x-default']/text()",
    "*/dc:description/*/rdf:li/text() | */dc:description/text() | */@dc:description",
)
_DATES = tuple(f"*/{name}/text() | */@{name}" for name in ("exif:DateTimeOriginal", "photoshop:DateCreated"))
_PERSONS = "*/Iptc4xmpExt:PersonInImage/*/rdf:li/text()"


@dataclass
class PhotoMetadata:
    """Each field comes from the nearest place that has it: a sidecar, and then the photo."""

    captured: str | None
    caption: str | None
    persons: list[str]  # the people who are said to be in the photo, without saying where
    documents: list[rdf.Element]  # the XMP that has regions, nearest first, less what this program wrote

    @classmethod
    def read(cls, photo: bytes | IO[bytes], sidecars: list[bytes]) -> PhotoMetadata:
        """Takes the photo and its sidecars, nearest first. Whatever is damaged is left out."""
        embedded = read_embedded(io.BytesIO(photo) if isinstance(photo, bytes) else photo)
        documents = _documents(sidecars, embedded)
        dates = [*_texts(documents, _DATES), *embedded.dates]
        captions = [*_texts(documents, _CAPTIONS), *embedded.captions]
        return cls(
            captured=next(filter(None, map(iso_date, dates)), None),
            caption=next(filter(None, map(caption_text, captions)), None),
            persons=next(filter(None, map(_persons, documents)), []),
            documents=list(filter(has_regions, documents)),
        )

    def names_anyone(self) -> bool:
        return bool(self.persons or self.names_in_regions())

    def names_in_regions(self) -> list[str]:
        """Returns the names in all regions that have a box, whether or not a face is there."""
        labels = (label for document in self.documents for label in labels_of_any_size(document))
        return list(dict.fromkeys(label.name for label in labels if label.name and label.area))

    def _labels(self, image: Face) -> list[list[Label]]:
        """Returns each document's regions that say who someone is. `image` gives the size and orientation."""
        return [
            [
                label
                for label in read_labels(document, image)
                if label.says_who and label.area and not label.is_outdated
            ]
            for document in self.documents
        ]

    def region_names(self, faces: list[Face]) -> list[str | None]:
        """Returns the name in the region on each of the photo's faces, or None if it has no such region.

        The name is empty if someone took this program's name off the face.
        """
        names: list[str | None] = [None] * len(faces)
        for labels in reversed(self._labels(faces[0]) if faces else []):
            for number, label in pair_with_faces(labels, faces).items():
                names[number] = label.name
        return names


def _documents(sidecars: list[bytes], embedded: Embedded) -> list[rdf.Element]:
    documents = []
    for data in sidecars:
        with suppress(ValueError):
            document = rdf.parse(data)
            marked = _remove_ours(document)
            # An export's unedited copy of the photo's own XMP may be out of date.
            if not marked or not marked.is_only_ours():
                documents.append(document)
    if embedded.xmp is not None:
        _remove_ours(embedded.xmp)
        documents.append(embedded.xmp)
    return documents


def _remove_ours(document: rdf.Element) -> Xmp | None:
    """Removes what an export wrote from the document. Returns None if no export has touched it."""
    if not rdf.find(document, "boolean(.//oneshot:* | .//@oneshot:*)"):
        return None
    marked = Xmp(document)
    marked.remove_ours([])
    marked.remove_rewritten_regions()
    return marked


def _texts(documents: list[rdf.Element], paths: tuple[str, ...]) -> list[str]:
    return [str(text) for document in documents for path in paths for text in rdf.find(document, path)]


def _persons(document: rdf.Element) -> list[str]:
    # digiKam writes a region with no box for a person whose face nobody has marked.
    without_a_box = (label.name for label in labels_of_any_size(document) if not label.area)
    names = [*map(person_name, rdf.find(document, _PERSONS)), *without_a_box]
    return list(dict.fromkeys(filter(None, names)))
