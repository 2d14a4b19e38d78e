"""Gathers the columns of a manifest that are the user's own, such as `asset_id`, into a map for each row."""

import re
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results.columns import LISTED
from oneshot_dist.messages import notice

EXTRAS = LISTED.field("extras").type

# Pandas gives the last two names to row numbers, which change whenever a row is inserted above.
_UNNAMED = re.compile(r"|__index_level_\d+__|Unnamed: \d+")


def choose_extras(fields: dict[int, pa.Field], file: Location) -> dict[int, str]:
    """Returns the name of each column to keep, by its place. A second `note` becomes `note_2`."""
    titles = {field.name.strip() for field in fields.values()}
    names: dict[int, str] = {}
    for place, field in fields.items():
        title = field.name.strip()
        if _UNNAMED.fullmatch(title):
            continue
        if not _has_text_form(field.type):
            notice(f"warning: {file}: the column {title} is left out, because {field.type} is not text")
            continue
        if title in names.values():
            taken = titles | set(names.values())
            numbered = (f"{field.name.strip()}_{number}" for number in count(2))
            title = next(name for name in numbered if name not in taken)
        names[place] = title
    return names


def as_map(table: pa.Table, names: dict[int, str]) -> pa.Array:
    """Returns each row's cells in these columns, less the empty ones. A row with none gets a null."""
    rows = len(table)
    if not names:
        return pa.nulls(rows, EXTRAS)
    cells = pa.concat_arrays([_as_text(table.column(place).combine_chunks()) for place in names])
    is_filled = pc.binary_length(cells).fill_null(0).to_numpy().reshape(len(names), rows) > 0
    row_of_cell, column_of_cell = np.nonzero(is_filled.T)
    counts = is_filled.sum(axis=0)
    return pa.MapArray.from_arrays(
        pa.array(np.concatenate([[0], counts.cumsum()]), pa.int32()),
        pa.array(list(names.values())).take(column_of_cell),
        cells.take(column_of_cell * rows + row_of_cell),
        mask=pa.array(counts == 0),
    )


def _has_text_form(kind: pa.DataType) -> bool:
    if pa.types.is_dictionary(kind):
        return _has_text_form(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return kind == pa.uuid() or _has_text_form(kind.storage_type)
    is_bytes = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
    return not (is_bytes or pa.types.is_fixed_size_binary(kind) or pa.types.is_nested(kind))


def _as_text(column: pa.Array) -> pa.Array:
    if column.type == pa.uuid():
        return pa.array([value and str(value) for value in column.to_pylist()], pa.string())
    return column.cast(pa.string())
