"""`oneshot export`: the tags table as one file."""

import json
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from oneshot_dist.errors import OneShotError
from oneshot_dist.spec import ExportSpec
from oneshot_dist.storage import Location
from oneshot_dist.store.results import Results
from oneshot_dist.store.spreadsheet import write_csv
from oneshot_dist.store.tags import COLUMNS, read_tags


def run(spec: ExportSpec) -> dict[str, Any]:
    results, out = Results.open(Location.of(spec.results)), Location.of(spec.out)
    if out.exists() and not out.is_file():
        raise OneShotError(f"{out}: this is a folder; --out takes the name of a file")
    form = spec.format or ("jsonl" if out.name.lower().endswith(".jsonl") else "csv")
    tags = read_tags(results)
    rows = write_csv(out, COLUMNS, tags) if form == "csv" else _write_jsonl(out, tags)
    return {"rows": rows, "format": form, "out": out.url}


def _write_jsonl(file: Location, tables: Iterable[pa.Table]) -> int:
    rows, encode = 0, json.JSONEncoder(ensure_ascii=False).encode
    with file.writing() as stream:
        for table in tables:
            for batch in table.to_batches(10_000):
                stream.write("".join(f"{encode(row)}\n" for row in batch.to_pylist()).encode())
            rows += len(table)
    return rows
