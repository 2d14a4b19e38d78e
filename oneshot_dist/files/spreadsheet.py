"""Reads CSV in the forms that people save it, and writes CSV in which their text stays text."""

import csv
import io
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.csv_rows import open_quote_error, read_rows, require_paired_quotes
from oneshot_dist.files.storage import Location

MAX_CSV_BYTES = 64 << 30
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50


class Header(NamedTuple):
    source: str  # the file's name, for messages
    line: int
    separator: str
    titles: list[str]  # as written, less the spaces around them
    names: list[str]  # in lower case, with _ for a space
    width: int  # the number of columns up to the last that has a name
    places: list[int]  # where each wanted column is, or `width` if it is absent


def write_csv(file: Location, columns: Sequence[str], tables: Iterable[pa.Table]) -> int:
    """Returns the number of rows."""
    rows = 0
    with file.writing() as stream:
        header = io.StringIO()
        csv.writer(header, lineterminator="\n").writerow(_never_a_formula(pa.array(columns)).to_pylist())
        stream.write(header.getvalue().encode())
        for table in tables:
            safe = pa.table({name: _never_a_formula(table[name]) for name in columns})
            # Empty batches are left out, because Arrow writes an uninitialised buffer for one.
            for batch in filter(len, safe.to_batches(65_536)):
                sink = pa.BufferOutputStream()
                pyarrow.csv.write_csv(batch, sink, pyarrow.csv.WriteOptions(include_header=False))
                stream.write(sink.getvalue().to_pybytes())
            rows += len(table)
    return rows


def _never_a_formula(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A spreadsheet runs a cell that starts with one of these, quoted or not, unless ' comes first."""
    if not pa.types.is_string(column.type):
        return column
    return pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")


def read_csv(
    file: Location, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's line number and its cells in these columns. `a|b` is a column with either name."""
    with open_csv(file) as lines:
        yield from parse_csv(lines, file.url, required, optional)


@contextmanager
def open_csv(file: Location) -> Iterator[IO[str]]:
    if file.entry().size > MAX_CSV_BYTES:
        raise OneShotError(f"{file}: larger than {MAX_CSV_BYTES >> 30} GiB")
    try:
        with io.TextIOWrapper(file.open(), "utf-8-sig", newline="") as lines:
            yield lines
    except UnicodeDecodeError:
        raise OneShotError(f"{file}: not UTF-8 text; save it as CSV UTF-8") from None


def parse_csv(
    lines: IO[str], source: str, required: Sequence[str], optional: Sequence[str] = ()
) -> Iterator[tuple[int, list[str]]]:
    header = read_header(lines, source, required, optional)
    for line, row in read_rows(lines, source, header.line, header.separator, header.width, header.places[0]):
        if cells := wanted_cells(row, line, header):
            yield line, cells


def read_header(lines: IO[str], source: str, required: Sequence[str], optional: Sequence[str]) -> Header:
    line, separator, titles = _find_header(lines, source, required)
    names = list(map(_column_name, titles))
    width = max(number for number, name in enumerate(names) if name) + 1
    places = [_place(column, names, width) for column in (*required, *optional)]
    if any(names.count(names[place]) > 1 for place in places if place < width):
        raise OneShotError(f"{source}, line {line}: two columns have the same name")
    return Header(source, line, separator, titles, names, width, places)


def wanted_cells(row: list[str], line: int, header: Header) -> list[str] | None:
    """Checks a row, and pads it in place. Returns None for a blank row or a repeated header."""
    source, width, key_name = header.source, header.width, header.names[header.places[0]]
    if len(row) > width and "".join(row[width:]).strip():
        raise OneShotError(
            f"{source}, line {line}: more cells than the header has; quote a value with {header.separator!r}"
        )
    row += [""] * (width + 1 - len(row))
    cells = [row[place].strip() for place in header.places]
    if cells[0].lower() == key_name or not (text := "".join(cells)):
        return None
    if "\n" in text or "\r" in text or "\0" in text:
        raise OneShotError(f"{source}, line {line}: a line break or NUL in a value; is a quote left open?")
    if not cells[0]:
        raise OneShotError(f"{source}, line {line}: the {key_name} is empty")
    return cells


def _column_name(title: str) -> str:
    return "_".join(title.lower().split())


def _place(column: str, header: list[str], absent: int) -> int:
    return next((header.index(name) for name in column.split("|") if name in header), absent)


def _find_header(lines: IO[str], source: str, required: Sequence[str]) -> tuple[int, str, list[str]]:
    """Reads up to and including the header, past any title rows."""
    for number in range(1, _HEADER_WITHIN_LINES + 1):
        line = lines.readline(1 << 20)[:10_000]
        splits = {
            mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in _SEPARATORS
        }
        for separator in sorted(splits, key=lambda mark: -len(splits[mark])):
            header = list(map(_column_name, splits[separator]))
            if all(_place(column, header, -1) >= 0 for column in required):
                try:
                    require_paired_quotes([line], separator)
                except csv.Error as error:
                    raise open_quote_error(source, number, error) from None
                return number, separator, [cell.strip() for cell in splits[separator]]
    names = " and ".join(column.partition("|")[0] for column in required)
    raise OneShotError(f"{source}: no header row with the column{'s' * (len(required) > 1)} {names}")


def resolve_path(path: str, folder: Location) -> str:
    """Returns the absolute form of a path or URL that was typed in a file which lies in `folder`."""
    if "://" in path:
        return path if path.startswith("s3://") else Location.of(path).url
    path = path.replace("\\", "/")  # It may have been typed on Windows.
    if folder.is_local or path.startswith("/"):
        return posixpath.normpath(posixpath.join(folder.url, path))
    scheme, _, base = folder.url.partition("://")
    return f"{scheme}://{posixpath.normpath(posixpath.join(base, path))}"
