"""A folder for each person, or a CSV, as a list of photos and who each shows."""

import csv
import io
import os
import posixpath
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from oneshot_dist.errors import OneShotError
from oneshot_dist.storage import FileEntry, Location
from oneshot_dist.vision.photos import list_photos

MAX_CSV_BYTES = 4 << 30
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50


class Listing(NamedTuple):
    photos: list[tuple[FileEntry, str]]  # an empty name is a stranger
    names: list[str]  # includes people with no photo


def list_source(source: Location) -> Listing:
    if not source.exists():
        raise OneShotError(f"{source}: no such folder or file")
    listing = _list_csv(source) if source.is_file() else _list_folders(source)
    if not listing.photos:
        raise OneShotError(f"{source}: no photos found")
    return Listing(sorted(listing.photos), sorted(set(listing.names) - {""}))


def _clean_name(text: str) -> str:
    # macOS stores accents decomposed, and spreadsheets keep stray spaces.
    return " ".join(unicodedata.normalize("NFC", text).split())


def _list_folders(source: Location) -> Listing:
    photos = []
    for entry in list_photos(source):
        folder, slash, _ = entry.url[len(source.url) :].lstrip("/").partition("/")
        if not slash:
            raise OneShotError(f"{entry.url}: not inside a person's folder; move it into one, or use a CSV")
        photos.append((entry, _clean_name(folder)))
    without_photos = _empty_folders(source.url) if source.is_local else []
    return Listing(photos, [*(name for _, name in photos), *map(_clean_name, without_photos)])


def _empty_folders(root: str) -> list[str]:
    folders = (entry for entry in os.scandir(root) if entry.is_dir() and not entry.name.startswith("."))
    return [each.name for each in folders if all(name.startswith(".") for name in os.listdir(each.path))]


def _list_csv(source: Location) -> Listing:
    if source.entry().size > MAX_CSV_BYTES:
        raise OneShotError(f"{source}: larger than {MAX_CSV_BYTES >> 30} GiB")
    try:
        text = source.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise OneShotError(f"{source}: not UTF-8 text (byte {error.start}); save it as CSV UTF-8") from None
    person_of: dict[str, str] = {}
    for line, path, person in parse_labels(text, source.url):
        url = _resolve(path, source.parent)
        if person_of.setdefault(url, person) != person:
            raise OneShotError(f"{source}, line {line}: {path} is both {person_of[url]!r} and {person!r}")
    with ThreadPoolExecutor(32) as pool:
        look_up = map if source.is_local else pool.map
        entries = list(look_up(Location.entry, map(Location, person_of)))
    return Listing(list(zip(entries, person_of.values(), strict=True)), list(person_of.values()))


def parse_labels(text: str, source: str) -> list[tuple[int, str, str]]:
    """(line, path, person) for each row under the `path,person` header."""
    lines = io.StringIO(text, newline="")
    header_line, separator, header = _find_header(lines, source)
    path_at, person_at = header.index("path"), header.index("person")
    named_columns = max(number for number, name in enumerate(header) if name) + 1
    reader, labels = csv.reader(lines, delimiter=separator, skipinitialspace=True), []
    try:
        for row in reader:
            line, cells = header_line + reader.line_num, [cell.strip() for cell in row]
            if not any(cells) or [cell.lower() for cell in cells] == header:
                continue
            if any(cells[named_columns:]):
                raise OneShotError(
                    f"{source}, line {line}: more cells than the header has; quote a value with {separator!r}"
                )
            cells += [""] * len(header)
            path, person = cells[path_at], cells[person_at]
            if not path:
                raise OneShotError(f"{source}, line {line}: the path is empty")
            if any(mark in path + person for mark in "\r\n\0"):
                raise OneShotError(
                    f"{source}, line {line}: a line break or NUL in a value; is a quote left open?"
                )
            labels.append((line, path, _clean_name(person)))
    except csv.Error as error:
        raise OneShotError(f"{source}, line {header_line + reader.line_num}: {error}") from None
    return labels


def _find_header(lines: io.StringIO, source: str) -> tuple[int, str, list[str]]:
    """Reads up to and including the header, past any title rows."""
    for number in range(1, _HEADER_WITHIN_LINES + 1):
        line = lines.readline()
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if "path" in header and "person" in header:
                if header.count("path") + header.count("person") > 2:
                    raise OneShotError(f"{source}, line {number}: two columns have the same name")
                return number, separator, header
    raise OneShotError(f"{source}: no header row with the columns path and person")


def _resolve(path: str, folder: Location) -> str:
    if "://" in path:
        return Location.of(path).url
    path = path.replace("\\", "/")  # as typed on Windows
    if folder.is_local or path.startswith("/"):
        return posixpath.normpath(posixpath.join(folder.url, path))
    return "s3://" + posixpath.normpath(posixpath.join(folder.url.removeprefix("s3://"), path))
