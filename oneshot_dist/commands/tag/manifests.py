"""Reads a list of a corpus's files that the user supplies: CSV, Parquet or an S3 Inventory."""

import hashlib
import json
from collections.abc import Iterator
from urllib.parse import unquote_plus

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from oneshot_dist.commands.tag.extra_columns import EXTRAS, as_map, choose_extras
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.csv_tables import read_tables
from oneshot_dist.files.photos import valid_text
from oneshot_dist.files.spreadsheet import open_csv, read_header, resolve_path
from oneshot_dist.files.storage import FileStatus, Location, file_statuses
from oneshot_dist.formats.results.columns import LISTED
from oneshot_dist.formats.tables import with_column

BATCH = 100_000

_PATH, _SIZE, _BUCKET = "path|key|url", "size", "bucket"
_STAMP = "etag|e_tag|mtime|modified|last_modified|last_modified_date|lastmodifieddate"
_IS_LATEST, _IS_DELETE_MARKER = "islatest|is_latest", "isdeletemarker|is_delete_marker"
_COLUMNS = _PATH, _SIZE, _STAMP, _BUCKET, _IS_LATEST, _IS_DELETE_MARKER
_OUR_NAMES = frozenset("|".join(_COLUMNS).split("|"))
_NEEDS_RESOLVING = r"^$|\\|//|(^|/)\.\.?(/|$)|/$"

type _Batch = tuple[pa.Table, pa.Array]  # rows under lower-case column names, and the extras of each


def is_manifest(file: Location) -> bool:
    return file.name.lower().endswith((".csv", ".tsv", ".txt", ".parquet", ".json"))


def read_manifest(file: Location) -> Iterator[pa.Table]:
    readers = {"parquet": _parquet, "json": _inventory}
    try:
        for rows, extras in readers.get(file.name.lower().rpartition(".")[2], _csv)(file):
            yield _completed(_files(rows, extras, file))
    except pa.ArrowException as error:
        raise OneShotError(f"{file}: {error}") from None


def files_table(statuses: list[FileStatus]) -> pa.Table:
    """Converts what storage says of one or more files to `LISTED`."""
    paths = [valid_text(status[0]) for status in statuses]
    sizes, stamps, ctimes = ([status[field] for status in statuses] for field in (1, 2, 3))
    return pa.table(
        [paths, sizes, stamps, ctimes, pa.nulls(len(paths), EXTRAS), pa.nulls(len(paths), pa.string())],
        schema=LISTED,
    )


def without_rows(table: pa.Table, unwanted: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Drops the rows that are marked true. Usually none is, and then nothing is copied."""
    return table.filter(pc.invert(unwanted).fill_null(True)) if pc.any(unwanted).as_py() else table


def _csv(file: Location) -> Iterator[_Batch]:
    with open_csv(file) as lines:
        header = read_header(lines, file.url, _COLUMNS[:1], _COLUMNS[1:])
        ours = [place for place in header.places if place < header.width]
        others = [place for place in range(header.width) if header.names[place] not in _OUR_NAMES]
        extras = choose_extras({place: pa.field(header.titles[place], pa.string()) for place in others}, file)
        for table in read_tables(lines, header):
            rows = table.select(ours).rename_columns([header.names[place] for place in ours])
            yield rows, as_map(table, extras)


def _parquet(file: Location) -> Iterator[_Batch]:
    with file.open() as stream:
        parquet = pq.ParquetFile(stream)
        fields = list(parquet.schema_arrow)
        names = [field.name.strip().lower() for field in fields]
        ours = [place for place, name in enumerate(names) if name in _OUR_NAMES]
        if any(names.count(names[place]) > 1 for place in ours):
            raise OneShotError(f"{file}: two columns have the same name")
        extras = choose_extras({at: field for at, field in enumerate(fields) if at not in ours}, file)
        # Columns that are left out may hold whole images or vectors, so they are not even read. Arrow
        # selects by name, which picks the wrong columns if two share one.
        wanted = [*ours, *extras]
        has_duplicates = len(set(names)) < len(names)
        selection = None if has_duplicates else [fields[place].name for place in wanted]
        for batch in parquet.iter_batches(BATCH, columns=selection):
            table = pa.table(batch.select(wanted if has_duplicates else selection))
            rows = table.select(range(len(ours))).rename_columns([names[place] for place in ours])
            yield rows, as_map(table, dict(enumerate(extras.values(), len(ours))))


def _inventory(file: Location) -> Iterator[_Batch]:
    """An inventory's other columns are about storage, and say nothing of the picture, so none is an extra."""
    for rows in _inventory_rows(file):
        names = [name.strip().lower() for name in rows.column_names]
        yield rows.rename_columns(names), pa.nulls(len(rows), EXTRAS)


def _inventory_rows(file: Location) -> Iterator[pa.Table]:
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


def _files(rows: pa.Table, extras: pa.Array, file: Location) -> pa.Table:
    """Converts a manifest's rows to `LISTED`, with a null for any size or stamp that they lack."""
    rows = rows.append_column("our extras", extras)
    for names, outdated in ((_IS_LATEST, "false"), (_IS_DELETE_MARKER, "true")):
        rows = without_rows(rows, pc.equal(pc.utf8_lower(_text(_column(rows, names))), outdated))
    paths = _paths(_text(_column(rows, _PATH)), _text(_column(rows, _BUCKET)), file)
    sizes = _sizes(_column(rows, _SIZE), file)
    stamps = pc.ascii_trim(_text(_column(rows, _STAMP)), '"')
    ctimes, sidecars = np.zeros(len(rows), np.int64), pa.nulls(len(rows), pa.string())
    files = pa.table([paths, sizes, stamps, ctimes, rows["our extras"], sidecars], schema=LISTED)
    return without_rows(files, pc.ends_with(paths, "/"))  # This is how S3 shows a folder.


def _column(rows: pa.Table, names: str) -> pa.Array:
    name = next((alias for alias in names.split("|") if alias in rows.column_names), None)
    return rows[name].combine_chunks() if name else pa.nulls(len(rows), pa.string())


def _text(column: pa.Array) -> pa.Array:
    """Returns a column as text, with a null for each empty cell."""
    text = column.cast(pa.string())
    is_empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(is_empty, None, text) if is_empty.true_count else text


def _paths(paths: pa.Array, buckets: pa.Array, file: Location) -> pa.Array:
    """Makes every path absolute. Only those that are not in their simplest form go through Python."""
    if paths.null_count:
        raise OneShotError(f"{file}: every row needs a path, in a column called path or key")
    if buckets.null_count < len(buckets):
        paths = pc.coalesce(pc.binary_join_element_wise("s3:/", buckets, paths, "/"), paths)
    in_s3 = pc.starts_with(paths, "s3://")
    if not in_s3.false_count:
        return paths
    is_untidy = pc.and_not(pc.match_substring_regex(paths, _NEEDS_RESOLVING), in_s3)
    folder = file.parent
    resolved = [resolve_path(path, folder) for path in paths.filter(is_untidy).to_pylist()]
    is_absolute = pc.or_(in_s3, pc.starts_with(paths, "/"))
    if is_absolute.false_count:
        start = resolve_path(".", folder).rstrip("/")
        paths = pc.if_else(is_absolute, paths, pc.binary_join_element_wise(start, paths, "/"))
    return pc.replace_with_mask(paths, is_untidy, pa.array(resolved, pa.string())) if resolved else paths


def _sizes(column: pa.Array, file: Location) -> pa.Array:
    if pa.types.is_integer(column.type) and not pc.any(pc.less(column, 0)).as_py():
        return column.cast(pa.int64())
    sizes = _text(column)
    is_number = pc.match_substring_regex(sizes, r"^\d{1,18}(\.0+)?$")
    if wrong := sizes.filter(pc.invert(is_number))[:1].to_pylist():
        raise OneShotError(f"{file}: the size {wrong[0]!r} is not a plain number of bytes")
    if pc.ascii_is_decimal(sizes).false_count:
        sizes = pc.replace_substring_regex(sizes, r"\..*", "")
    return sizes.cast(pa.int64())


def _completed(files: pa.Table) -> pa.Table:
    """Asks storage about the files that lack a size or a stamp."""
    if not files["size"].null_count and not files["stamp"].null_count:
        return files
    is_complete = pc.field("size").is_valid() & pc.field("stamp").is_valid()
    lacking = files.filter(~is_complete)
    found = files_table(file_statuses(list(map(Location, lacking["path"].to_pylist()))))
    found = with_column(found, "extras", lacking["extras"])
    return pa.concat_tables([files.filter(is_complete), found])
