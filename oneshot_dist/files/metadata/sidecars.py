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

_SUFFIX_LENGTH = len(".xmp")


def is_sidecar(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.ends_with(pc.ascii_lower(paths), ".xmp")


def family(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns a text that a photo shares with its sidecars, and with other files that could claim them."""
    # This cuts at the first dot of the name. Splitting is several times as fast as a regular expression.
    parts = pc.split_pattern(paths, "/", max_splits=1, reverse=True)
    start = pc.list_element(pc.split_pattern(pc.list_element(parts, 1), ".", max_splits=1), 0)
    return pc.binary_join_element_wise(pc.list_element(parts, 0), start, "/")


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

    # Most photos have no sidecar, so the exact rules are applied only to those that may have one.
    roughly_stems = pc.list_element(pc.split_pattern(photos, ".", max_splits=1, reverse=True), 0)
    is_candidate = pc.or_(pc.is_in(photos, owners), pc.is_in(roughly_stems, owners))
    candidates = photos.filter(is_candidate).unique()
    split = [posixpath.splitext(path) for path in candidates.to_pylist()]
    stems, extensions = (pa.array([parts[part] for parts in split], pa.string()) for part in (0, 1))

    counts = stems.value_counts()
    shared_stems = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    is_not_adobes = pc.or_(pc.is_in(stems, shared_stems), pc.equal(extensions, ""))
    adobes = pc.if_else(is_not_adobes, None, lines.take(pc.index_in(stems, owners)))
    own = pc.binary_join_element_wise(extensions, lines.take(pc.index_in(candidates, owners)), "")
    described = pc.coalesce(pc.binary_join_element_wise(own, adobes, "\n"), own, adobes)
    return described.take(pc.index_in(photos, candidates))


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
