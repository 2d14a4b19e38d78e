"""Tells which files in a folder are photos, and reads them."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from oneshot_dist.errors import BadImageError, OneShotError
from oneshot_dist.files.images import MAX_FILE_BYTES
from oneshot_dist.files.storage import FileEntry, FileStatus, Location
from oneshot_dist.messages import notice

# Hidden files and sidecars, as a pattern for both Python and Arrow. Every other file is tried,
# whatever its extension, so that none goes missing unreported.
COMPANION = (
    r"(?i)/(\.[^/]|__MACOSX/|@eaDir/|(thumbs\.db|desktop\.ini|readme|license)$)"
    r"|\.(xmp|aae|json|xml|txt|csv|md|vtt|srt|cls|parquet)$"
)
_is_companion = re.compile(COMPANION).search
_FAULTS_OF_A_FILE = {
    errno.ENOENT,
    errno.EACCES,
    errno.EPERM,
    errno.EISDIR,
    errno.ENOTDIR,
    errno.EIO,
    errno.ELOOP,
    errno.ENAMETOOLONG,
}


def is_photo_name(relative_path: str) -> bool:
    return not _is_companion(f"/{relative_path}")


def list_photos(folder: Location, unreadable: list[str] | None = None) -> Iterator[FileEntry]:
    """Yields the files below `folder`, less hidden ones and the sidecars that lie beside photos.

    They come in no fixed order. `unreadable` is as for `scan_folder`.
    """
    for url, size, stamp, _ in scan_folder(folder, unreadable):
        if is_photo_name(url[len(folder.url) :]):
            yield FileEntry(valid_text(url), size, stamp)


def scan_folder(folder: Location, unreadable: list[str] | None = None) -> Iterator[FileStatus]:
    """Returns every file below `folder`, for a caller that picks out the photos itself.

    A subfolder that cannot be read is left out with a warning, and its path is added to `unreadable`.
    """
    if not folder.is_folder():
        cause = (
            "this is a file; give the folder that holds the photos" if folder.is_file() else "no such folder"
        )
        raise OneShotError(f"{folder}: {cause}")

    def report(path: str, error: OSError) -> None:
        if is_photo_name(f"{path[len(folder.url) :]}/"):
            notice(f"warning: {valid_text(path)} cannot be read, and is left out: {error.strerror}")
            if unreadable is not None:
                unreadable.append(valid_text(path))

    return folder.scan(report)


def valid_text(path: str) -> str:
    """Escapes bytes that are not UTF-8, which tables cannot hold. Such a file shows up as unreadable."""
    return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")


def read_photo_file(url: str, size: int) -> bytes:
    if size > MAX_FILE_BYTES:
        raise BadImageError("too_large", f"more than {MAX_FILE_BYTES:,} bytes")
    with unreadable_recorded():
        return Location(url).read()


@contextmanager
def unreadable_recorded() -> Iterator[None]:
    """Raises BadImageError for a fault of the file; a fault of the network or the store propagates."""
    try:
        yield
    except OSError as error:
        # The errors of fsspec's file systems have a class, but often no number.
        if error.errno in _FAULTS_OF_A_FILE or isinstance(error, FileNotFoundError | PermissionError):
            raise BadImageError("unreadable", error.strerror or type(error).__name__) from None
        raise
