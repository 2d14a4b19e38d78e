"""Which files in a folder are photos, and reading one."""

import os
from collections.abc import Iterator

from oneshot_dist.errors import BadImageError, OneShotError
from oneshot_dist.storage import FileEntry, Location
from oneshot_dist.vision.decode import MAX_FILE_BYTES

# Every other file is tried, whatever its extension, so that none goes missing unreported.
_COMPANION_NAMES = {"thumbs.db", "desktop.ini", "readme", "license"}
_COMPANION_SUFFIXES = (".xmp", ".aae", ".json", ".xml", ".txt", ".csv", ".md")
_COMPANION_FOLDERS = {"__MACOSX", "@eaDir"}


def list_photos(folder: Location) -> Iterator[FileEntry]:
    """Files below `folder`, less hidden ones and the sidecars that lie beside photos."""
    if not folder.exists():
        raise OneShotError(f"{folder}: no such folder")
    if folder.is_file():
        raise OneShotError(f"{folder}: this is a file; give the folder that holds the photos")
    for entry in folder.files():
        parts = entry.url[len(folder.url) :].strip("/").split("/")
        name = parts[-1].lower()
        hidden = any(part.startswith(".") or part in _COMPANION_FOLDERS for part in parts)
        if not (hidden or name in _COMPANION_NAMES or name.endswith(_COMPANION_SUFFIXES)):
            # Tables hold only valid text. A name that is not UTF-8 then shows up as unreadable.
            yield entry._replace(url=os.fsencode(entry.url).decode(errors="backslashreplace"))


def read_photo_file(url: str, size: int) -> bytes:
    """Raises BadImageError for a fault of the file; a fault of the network or disk propagates."""
    if size > MAX_FILE_BYTES:
        raise BadImageError("too_large", f"more than {MAX_FILE_BYTES:,} bytes")
    try:
        return Location(url).read()
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise BadImageError("unreadable", error.strerror or type(error).__name__) from None
