"""Works out from a listing which XMP sidecars each photo has, so that storage is never asked about one.

A photo's sidecars are described by one text, which changes whenever any of them does. It has a line for each,
nearest first: what replaces the photo's extension in the sidecar's name, a slash, and its size and stamps.
"""

import posixpath

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import BadImageError
from oneshot_dist.files.photos import is_photo_name, read_photo_file
from oneshot_dist.files.storage import FileStatus, Location

_EXTENSION = r"\.[^./]*$"
_SUFFIX_LENGTH = len(".xmp")


def is_sidecar(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.ends_with(pc.ascii_lower(paths), ".xmp")


def family(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns a text that a photo shares with its sidecars, and with other files that could claim them."""
    return pc.replace_substring_regex(paths, r"\.[^/]*$", "")


def describe_sidecars(photos: pa.ChunkedArray, sidecars: pa.Table) -> pa.ChunkedArray:
    """Returns the description of each photo's sidecars, or null for a photo that has none.

    `sidecars` has `path`, `size`, `stamp` and `ctime`, and `photos` must hold the whole of each family.
    `photo.jpg.xmp` is the photo's own. Adobe's `photo.xmp` is too, unless another file has that stem.
    """
    sidecars = sidecars.sort_by([("path", "descending")])  # If there are both, `.xmp` comes before `.XMP`.
    owners = pc.utf8_slice_codeunits(sidecars["path"], 0, -_SUFFIX_LENGTH)
    suffixes = pc.utf8_slice_codeunits(sidecars["path"], -_SUFFIX_LENGTH)
    stamps = (sidecars[name].cast(pa.string()) for name in ("size", "stamp", "ctime"))
    lines = pc.binary_join_element_wise(suffixes, *stamps, "/")

    stems = _stems(photos)
    counts = _stems(photos.unique()).value_counts()
    shared_stems = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    is_not_adobes = pc.or_(pc.is_in(stems, shared_stems), pc.equal(stems, photos))
    adobes = pc.if_else(is_not_adobes, None, lines.take(pc.index_in(stems, owners)))
    extensions = pc.replace_substring_regex(photos, rf"(?s)^.*?({_EXTENSION}|$)", r"\1", max_replacements=1)
    own = pc.binary_join_element_wise(extensions, lines.take(pc.index_in(photos, owners)), "")
    return pc.coalesce(pc.binary_join_element_wise(own, adobes, "\n"), own, adobes)


def sidecars_of(photo: Location) -> list[FileStatus]:
    """Asks storage for the sidecars of a photo that is given alone, and so is in no listing."""
    stem = posixpath.splitext(photo.name)[0]
    names = (f"{start}.{suffix}" for start in {photo.name, stem} for suffix in ("xmp", "XMP"))
    found = [file for name in names if (file := photo.parent / name).is_file()]
    if adobes := [file for file in found if posixpath.splitext(file.name)[0] == stem != photo.name]:
        others = (file for file in photo.parent.children() if file != photo and is_photo_name(file.name))
        if any(posixpath.splitext(file.name)[0] == stem for file in others):
            found = [file for file in found if file not in adobes]
    return [file.status() for file in found]


def read_sidecars(photo: str, description: str | None) -> tuple[list[bytes], bool]:
    """Returns the contents of a photo's sidecars, and whether all of them could be read."""
    contents, is_complete = [], True
    for line in description.split("\n") if description else ():
        ending, size, *_ = line.split("/")
        try:
            contents.append(read_photo_file(posixpath.splitext(photo)[0] + ending, int(size)))
        except BadImageError as error:
            is_complete &= error.status != "unreadable"
    return contents, is_complete


def _stems(paths: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return pc.replace_substring_regex(paths, _EXTENSION, "")
