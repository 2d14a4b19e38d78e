"""Lists labelled photos, from a folder for each person or from a CSV."""

import os
import unicodedata
from contextlib import suppress
from typing import NamedTuple

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.spreadsheet import read_csv, resolve_path
from oneshot_dist.files.storage import FileEntry, Location, file_entries

_SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN")


class Listing(NamedTuple):
    photos: list[tuple[FileEntry, str]]  # an empty name is a stranger
    names: list[str]  # includes people with no photo


def list_source(source: Location) -> Listing:
    listing = _list_csv(source) if source.is_file() else _list_folders(source)
    if not listing.photos:
        raise OneShotError(f"{source}: no photos found")
    return Listing(sorted(listing.photos), sorted(set(listing.names) - {""}))


def clean_name(text: str) -> str:
    # macOS stores accents decomposed, and spreadsheets keep stray spaces.
    return " ".join(unicodedata.normalize("NFC", text).split())


def _list_folders(source: Location) -> Listing:
    from oneshot_dist.files.photos import list_photos  # The decoders take a while to import.

    if not source.is_folder():
        raise OneShotError(f"{source}: no such folder or file")

    photos = []
    unreadable: list[str] = []
    for entry in list_photos(source, unreadable):
        folder, slash, _ = entry.url[len(source.url) :].lstrip("/").partition("/")
        if not slash:
            raise OneShotError(f"{entry.url}: not inside a person's folder; move it into one, or use a CSV")
        photos.append((entry, clean_name(folder)))
    # A person's unreadable folder stands in for its photos, so that it is reported as a bad photo is.
    for path in unreadable:
        folder = path[len(source.url) :].lstrip("/").partition("/")[0]
        if folder not in _SYSTEM_FOLDERS:
            photos.append((FileEntry(path, 0, ""), clean_name(folder)))
    without_photos = _empty_folders(source.url) if source.is_local else []
    return Listing(photos, [*(name for _, name in photos), *map(clean_name, without_photos)])


def _empty_folders(root: str) -> list[str]:
    names = []
    for name in os.listdir(root):
        if name.startswith(".") or name in _SYSTEM_FOLDERS:
            continue
        with suppress(OSError):  # It is a file, or a folder that has been reported as unreadable.
            if all(child.startswith(".") for child in os.listdir(os.path.join(root, name))):
                names.append(name)
    return names


def _list_csv(source: Location) -> Listing:
    person_of: dict[str, str] = {}
    for line, (path, name) in read_csv(source, ["path", "person"]):
        url, person = resolve_path(path, source.parent), clean_name(name)
        if person_of.setdefault(url, person) != person:
            raise OneShotError(f"{source}, line {line}: {path} is both {person_of[url]!r} and {person!r}")
    entries = file_entries(list(map(Location, person_of)))
    return Listing(list(zip(entries, person_of.values(), strict=True)), list(person_of.values()))
