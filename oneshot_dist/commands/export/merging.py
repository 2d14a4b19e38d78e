"""Works out what a photo's XMP sidecar should hold. Where a person has labelled a face, their label wins."""

from collections.abc import Callable
from typing import NamedTuple

from oneshot_dist.files.metadata.regions import Face, Label
from oneshot_dist.files.metadata.xmp import Xmp
from oneshot_dist.files.names import name_key


class Clash(NamedTuple):
    """A face on which someone's label contradicts the results. `their_name` is empty if they removed ours."""

    our_name: str
    their_name: str


def merged(
    sidecar: Xmp, faces: list[Face], sources: Callable[[], list[Xmp] | None], shared: list[Xmp]
) -> tuple[bytes | None, list[Clash]]:
    """Returns the sidecar's new content, or None if it should not exist, and the names that were held back.

    `sources` reads the metadata that this sidecar hides from other programs, nearest first, or returns None
    if the photo is out of reach. `shared` are sidecars that may be this photo's or another's.
    """
    sidecar.remove_ours(faces)
    if not faces:
        return None if sidecar.is_only_ours() else sidecar.to_bytes(), []

    hidden = sources()
    for document in [*(hidden or []), *shared]:
        document.remove_ours(faces)
    documents = [sidecar, *(document for document in hidden or [] if not document.is_only_ours())]
    if hidden is not None and sidecar.is_only_ours():
        # Nobody has edited the sidecar, so it starts again from what it hides, which may have changed.
        documents = documents[1:] or [Xmp()]
        documents[0].mark_as_copy()
        documents[0].keep_boxes_of(sidecar)
    result = documents[0]

    labels = [document.labels(faces[0]) for document in [*documents, *shared]]
    named, needing_regions, clashes = [], [], []
    for face in faces:
        on_face = [[label for label in found if label.is_on(face)] for found in labels]
        # The nearest document that says who this is decides.
        deciding = next((found for found in on_face if any(label.says_who for label in found)), [])
        if contrary := [label for label in deciding if _contradicts(label, face)]:
            clashes.append(Clash(face["person"], contrary[0].name))
            continue
        named.append(face)
        if not on_face[0]:
            needing_regions.append(face)
    if not named:
        return None if result.is_only_ours() else result.to_bytes(), clashes
    result.add(named, needing_regions)
    return result.to_bytes(), clashes


def _contradicts(label: Label, face: Face) -> bool:
    names = [face["person"]]
    if face["region_name"] and not face["clash"]:  # The results have found it to be one of their aliases.
        names.append(face["region_name"])
    return label.says_who and name_key(label.name) not in map(name_key, names)
