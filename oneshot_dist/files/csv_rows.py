"""Splits CSV text into rows, and refuses a stray quote that would hide rows inside one cell."""

import csv
import mimetypes
import posixpath
import re
from collections.abc import Iterable, Iterator

from oneshot_dist.errors import OneShotError

_CLOSE_IT = 'close it, or write a quote that is part of the text as ""'


def read_rows(
    lines: Iterable[str], source: str, header_line: int, separator: str, width: int, key_column: int
) -> Iterator[tuple[int, list[str]]]:
    """Yields the line on which each row starts, and the row's cells.

    `lines` are those after the header, which has `width` columns. `key_column` is the one that says
    what a row is about, such as its path.
    """
    row_lines: list[str] = []

    def recorded_lines() -> Iterator[str]:
        for line in lines:
            row_lines.append(line)
            yield line
        if row_lines:  # The parser asks for more in the middle of a row only while a quote is open.
            raise csv.Error("the file ends inside it")

    number = header_line + 1
    try:
        for row in csv.reader(recorded_lines(), delimiter=separator, skipinitialspace=True):
            if len(row_lines) > 1 or (len(row) < width and '"' in row_lines[0]):
                require_paired_quotes(row_lines, separator)
            if len(row_lines) > 1 and _may_hide_rows(row, separator, width, key_column):
                raise csv.Error(f"it runs to line {number + len(row_lines) - 1}, over what look like rows")
            yield number, row
            number += len(row_lines)
            row_lines.clear()
    except csv.Error as error:
        raise open_quote_error(source, number, error) from None


def require_paired_quotes(lines: list[str], separator: str) -> None:
    """Raises csv.Error unless every quoted cell ends in a quote that a separator or line end follows."""
    padding = re.compile(rf'" +(?=[{re.escape(separator)}\r\n]|$)')
    without_padding = (padding.sub('"', line) for line in lines)
    list(csv.reader(without_padding, delimiter=separator, skipinitialspace=True, strict=True))


def open_quote_error(source: str, line: int, cause: csv.Error) -> OneShotError:
    return OneShotError(f"{source}, line {line}: is a quote left open ({cause})? If so, {_CLOSE_IT}")


def _may_hide_rows(row: list[str], separator: str, width: int, key_column: int) -> bool:
    """Returns whether a cell of several lines could be rows that lie between two stray quotes.

    Such a file is valid CSV, so only the cell's text can tell it from a caption of several lines.
    """
    if key_column >= len(row):
        return True
    key_suffix = _suffix(row[key_column])
    for column, cell in enumerate(row):
        lines = re.split(r"\r\n|\r|\n", cell)
        if len(lines) == 1:
            continue
        # One of the lines shares its row with the key that was read. A hidden key is on another.
        other_lines = lines[1:] if key_column < column else lines[:-1]
        values = [value.strip(' "') for line in other_lines for value in line.split(separator)]
        if any(_is_media_name(value, key_suffix) for value in values):
            return True
        # Ids, and paths with no extension, look like any text, so the number of cells has to decide.
        fills_a_row = cell.count(separator) + len(row) - 1 >= 2 * (width - 1)
        if fills_a_row and (not key_suffix or any(map(_is_bare_path, values))):
            return True
    return False


def _suffix(value: str) -> str:
    suffix = posixpath.splitext(value.strip())[1].lower()
    return suffix if re.fullmatch(r"\.\w{2,4}", suffix) else ""


def _is_media_name(value: str, key_suffix: str) -> bool:
    if not (suffix := _suffix(value)):
        return False
    media_type = mimetypes.guess_file_type(f"file{suffix}")[0] or ""
    return suffix == key_suffix or media_type.startswith(("image/", "video/", "application/x-tar"))


def _is_bare_path(value: str) -> bool:
    """Returns whether the value is one word with a folder or an extension, and not a web address."""
    is_one_word = " " not in value and not value.startswith(("http", "www."))
    return is_one_word and ("/" in value or bool(_suffix(value)))
