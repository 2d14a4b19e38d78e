"""Writes JSON Lines a column at a time, since a Python object for each cell takes four times as long."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.files.storage import Location


def write_jsonl(file: Location, columns: Sequence[str], tables: Iterable[pa.Table]) -> int:
    """Writes tables whose columns hold text or numbers, and returns the number of rows."""
    rows, keys = 0, [f"{', ' if at else '{'}{json.dumps(name)}: " for at, name in enumerate(columns)]
    with file.writing() as stream:
        for table in tables:
            for batch in table.select(columns).to_batches(20_000):
                parts = chain.from_iterable(zip(keys, map(_as_json, batch.columns), strict=True))
                lines = pc.binary_join_element_wise(*parts, "}\n", "").cast(pa.binary())
                stream.write(b"".join(lines.to_pylist()))
            rows += len(table)
    return rows


def _as_json(cells: pa.Array) -> pa.Array:
    if not pa.types.is_string(cells.type):
        numbers = pc.if_else(pc.is_finite(cells), cells, None) if pa.types.is_floating(cells.type) else cells
        return numbers.cast(pa.string()).fill_null("null")
    needs_escaping = pc.match_substring_regex(cells, r'["\\\x00-\x1f]').fill_null(False)
    escaped = [json.dumps(text, ensure_ascii=False) for text in cells.filter(needs_escaping).to_pylist()]
    quoted = pc.binary_join_element_wise('"', cells, '"', "").fill_null("null")
    return pc.replace_with_mask(quoted, needs_escaping, pa.array(escaped, pa.string()))
