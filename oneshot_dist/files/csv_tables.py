"""Reads a long CSV as Arrow tables, with the same rows and the same errors as `spreadsheet.read_csv`.

Arrow parses each block of text that it is sure to read as Python does. Any other block, such as one with
a ragged row, a cell of several lines or a mistake, is read row by row.
"""

import io
from collections.abc import Iterator
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oneshot_dist.files.csv_rows import read_rows
from oneshot_dist.files.spreadsheet import Header, wanted_cells

BLOCK_CHARACTERS = 4 << 20

_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # what `str.strip` removes


def read_tables(lines: IO[str], header: Header) -> Iterator[pa.Table]:
    """Yields the rows after the header, as `header.width` columns of text. The wanted ones are trimmed."""
    lines_read = header.line
    while block := lines.read(BLOCK_CHARACTERS) + lines.readline():
        if (table := _parse_whole(block, header)) is not None:
            lines_read += block.count("\n") + block.endswith("\r")
        else:
            table, lines_read = _parse_by_row(block, lines, lines_read, header)
        if len(table):
            yield table


def _parse_whole(block: str, header: Header) -> pa.Table | None:
    """Returns None if the block needs a closer look."""
    data = block.encode() if block.endswith("\n") else f"{block}\n".encode()
    if block.startswith("\ufeff") or not _has_only_plain_cells(data, header.separator):
        return None  # Arrow would drop a byte order mark, which is text anywhere but at the file's start.
    names = [str(place) for place in range(len(header.names))]
    try:
        columns = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=header.separator),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        ).columns
    except pa.ArrowInvalid:  # A row has too few or too many cells.
        return None
    if any(pc.any(pc.not_equal(column, "")).as_py() for column in columns[header.width :]):
        return None
    for place in set(header.places) - {header.width}:
        columns[place] = pc.utf8_trim(columns[place], _WHITESPACE)
    key_name, keys = header.names[header.places[0]], columns[header.places[0]]
    short_keys = keys.filter(pc.less_equal(pc.utf8_length(keys), len(key_name)))
    if pc.any(pc.is_in(pc.utf8_lower(short_keys), pa.array(["", key_name]))).as_py():
        return None
    return pa.table(columns[: header.width], names[: header.width])


def _has_only_plain_cells(data: bytes, separator: str) -> bool:
    """Returns whether every cell is on one line, starts with no space, and closes any quote at its end."""
    mark = f"\\x{ord(separator):02x}"
    quoted = r'"(?:[^"\r\n\x00]|"")*"'
    bare = rf'[^ "{mark}\r\n\x00][^{mark}\r\n\x00]*'
    cells = rf"\A(?:(?:{quoted}|{bare})?(?:{mark}|\r?\n))*\z"
    return pc.match_substring_regex(pa.scalar(data, pa.large_binary()), cells).as_py()


def _parse_by_row(block: str, rest: IO[str], lines_read: int, header: Header) -> tuple[pa.Table, int]:
    """Returns the rows and the new count of lines read. A last row that is unfinished goes on in `rest`."""
    block_lines = io.StringIO(block, newline="").readlines()
    block_end = lines_read + len(block_lines)

    def counted_lines() -> Iterator[str]:
        nonlocal lines_read
        for source in (block_lines, iter(rest.readline, "")):
            for line in source:
                lines_read += 1
                yield line

    width, cells = header.width, []
    rows = read_rows(counted_lines(), header.source, lines_read, header.separator, width, header.places[0])
    for line, row in rows:
        if wanted_cells(row, line, header):
            cells += row[:width]
        if lines_read >= block_end:
            break
    columns = [pa.array(cells[place::width], pa.string()) for place in range(width)]
    for place in set(header.places) - {width}:
        columns[place] = pc.utf8_trim(columns[place], _WHITESPACE)
    return pa.table(columns, [str(place) for place in range(width)]), lines_read
