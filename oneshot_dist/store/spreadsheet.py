"""Writing CSV in which people's text stays text."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from oneshot_dist.storage import Location


def write_csv(file: Location, columns: Sequence[str], tables: Iterable[pa.Table]) -> int:
    """Returns the number of rows."""
    rows = 0
    with file.writing() as stream:
        stream.write(",".join(columns).encode() + b"\n")
        for table in tables:
            safe = pa.table({name: _never_a_formula(table[name]) for name in columns})
            sink = pa.BufferOutputStream()
            pyarrow.csv.write_csv(safe, sink, pyarrow.csv.WriteOptions(include_header=False))
            stream.write(sink.getvalue().to_pybytes())
            rows += len(table)
    return rows


def _never_a_formula(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A spreadsheet runs a cell that starts with one of these, quoted or not, unless ' comes first."""
    if not pa.types.is_string(column.type):
        return column
    return pc.replace_substring_regex(column, r"^([=+\-@\t\r])", r"'\1")
