"""Reads the images in a file of a corpus: a photo has one, a WebDataset tar many."""

from collections.abc import Iterator

from oneshot_dist.errors import BadImageError
from oneshot_dist.files.images import stream_hash
from oneshot_dist.files.photos import is_photo_name, read_photo_file, unreadable_recorded
from oneshot_dist.files.storage import Location
from oneshot_dist.files.tars import TAR_SUFFIXES, DamagedTarError, tar_members

Image = tuple[str | None, bytes | BadImageError]  # its name in a tar, and its bytes or why there are none


def is_tar(url: str) -> bool:
    return url.lower().endswith(TAR_SUFFIXES)


def file_hash(url: str) -> str | None:
    """Returns the hash of a whole file, or None if it cannot be read."""
    try:
        with unreadable_recorded(), Location(url).open() as stream:
            return stream_hash(stream)
    except BadImageError:
        return None


def read_images(url: str, size: int) -> Iterator[Image]:
    try:
        if not is_tar(url):
            yield None, read_photo_file(url, size)
            return
        empty = True
        with unreadable_recorded():
            for name, data in tar_members(Location(url), is_photo_name):
                empty = False
                yield name, data
        if empty:
            raise BadImageError("empty", "the tar holds no images")
    except DamagedTarError as error:
        yield None, BadImageError("corrupt", str(error))
    except BadImageError as error:
        yield None, error
