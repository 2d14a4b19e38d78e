"""Reads a list of a corpus's files that the user supplies: CSV, Parquet or an S3 Inventory."""

import hashlib
import json
from collections.abc import Iterator
from itertools import islice
from urllib.parse import unquote_plus

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.spreadsheet import read_csv, resolve_path
from oneshot_dist.files.storage import Location, file_entries

FILES = pa.schema({"path": pa.string(), "size": pa.int64(), "stamp": pa.string()})
BATCH = 100_000

_PATH, _SIZE, _BUCKET = "path|key|url", "size", "bucket"
_STAMP = "etag|e_tag|mtime|modified|last_modified|last_modified_date|lastmodifieddate"
_COLUMNS = _PATH, _SIZE, _STAMP, _BUCKET
_NEEDS_RESOLVING = r"^[^/]|\\|//|/\.\.?/|/$"


def is_manifest(file: Location) -> bool:
    return file.name.lower().endswith((".csv", ".tsv", ".txt", ".parquet", ".json"))


def read_manifest(file: Location) -> Iterator[pa.Table]:
    readers = {"parquet": _parquet, "json": _inventory}
    try:
        for batch in readers.get(file.name.lower().rpartition(".")[2], _csv)(file):
            yield _files(batch.rename_columns([name.strip().lower() for name in batch.column_names]), file)
    except pa.ArrowException as error:
        raise OneShotError(f"{file}: {error}") from None


def _csv(file: Location) -> Iterator[pa.Table]:
    rows = read_csv(file, _COLUMNS[:1], _COLUMNS[1:])
    while cells := [cell for _, row in islice(rows, BATCH) for cell in row]:
        columns = enumerate(_COLUMNS)
        yield pa.table({name.partition("|")[0]: cells[at :: len(_COLUMNS)] for at, name in columns})


def _parquet(file: Location) -> Iterator[pa.Table]:
    with file.open() as stream:
        yield from (pa.table(batch) for batch in pq.ParquetFile(stream).iter_batches(BATCH))


def _inventory(file: Location) -> Iterator[pa.Table]:
    try:
        report = json.loads(file.read())
        form = report["fileFormat"]
        bucket = Location(f"s3://{report['destinationBucket'].rpartition(':')[2]}")
        lists = [(bucket / entry["key"], entry["MD5checksum"]) for entry in report["files"]]
        names = [name.strip() for name in report["fileSchema"].split(",")]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise OneShotError(f"{file}: not the manifest.json of an S3 Inventory ({error!r})") from None
    if form not in ("CSV", "Parquet"):
        raise OneShotError(f"{file}: its lists are {form}; have the inventory written as CSV or Parquet")
    for source, checksum in lists:
        if hashlib.md5(data := source.read(), usedforsecurity=False).hexdigest() != checksum:
            raise OneShotError(f"{source}: cut or altered; its MD5 is not the one in {file.name}")
        if form == "Parquet":
            yield from map(pa.table, pq.ParquetFile(pa.BufferReader(data)).iter_batches(BATCH))
            continue
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        text = pa.input_stream(pa.py_buffer(data), "gzip")
        options = pyarrow.csv.ReadOptions(column_names=names)
        for batch in pyarrow.csv.open_csv(text, options, convert_options=as_text):
            keys = pa.array(map(unquote_plus, batch["Key"].to_pylist()), pa.string())  # only CSV encodes them
            yield pa.table(batch).drop_columns("Key").append_column("key", keys)


def _files(rows: pa.Table, file: Location) -> pa.Table:
    """Converts a manifest's rows to `FILES`, asking storage for any size or stamp that they lack."""

    def column(names: str) -> pa.ChunkedArray:
        name = next((alias for alias in names.split("|") if alias in rows.column_names), None)
        text = pc.cast(rows[name] if name else pa.chunked_array([pa.nulls(len(rows))]), pa.string())
        return pc.if_else(pc.equal(text, ""), None, text)

    for names, outdated in (("islatest|is_latest", "false"), ("isdeletemarker|is_delete_marker", "true")):
        rows = rows.filter(pc.not_equal(pc.utf8_lower(column(names)), outdated).fill_null(True))
    paths, sizes, stamps, buckets = map(column, _COLUMNS)
    if paths.null_count:
        raise OneShotError(f"{file}: every row needs a path, in a column called path or key")
    paths = pc.coalesce(pc.binary_join_element_wise("s3:/", buckets, paths, "/"), paths)
    loose = pc.and_not(pc.match_substring_regex(paths, _NEEDS_RESOLVING), pc.starts_with(paths, "s3://"))
    resolved = [resolve_path(path, file.parent) for path in paths.filter(loose).to_pylist()]
    paths = pc.replace_with_mask(
        paths.combine_chunks(), loose.combine_chunks(), pa.array(resolved, pa.string())
    )
    is_number = pc.match_substring_regex(sizes, r"^\d{1,18}(\.0+)?$")
    if wrong := sizes.filter(pc.invert(is_number))[:1].to_pylist():
        raise OneShotError(f"{file}: the size {wrong[0]!r} is not a plain number of bytes")
    sizes = pc.replace_substring_regex(sizes, r"\..*", "").cast(pa.int64())
    files = pa.table([paths, sizes, pc.utf8_trim(stamps, '"')], schema=FILES)
    files = files.filter(pc.invert(pc.ends_with(paths, "/")))  # how S3 shows a folder
    is_complete = pc.field("size").is_valid() & pc.field("stamp").is_valid()
    entries = file_entries(list(map(Location, files.filter(~is_complete)["path"].to_pylist())))
    completed = pa.table(list(zip(*entries, strict=True)), schema=FILES) if entries else files[:0]
    return pa.concat_tables([files.filter(is_complete), completed])
