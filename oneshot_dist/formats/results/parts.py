"""Writes and reads the files of one part. A part never changes, and counts only once a commit lists it."""

import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import StoredFile
from oneshot_dist.formats.results.columns import (
    DETECTIONS,
    INDEX,
    INDEXED_ROWS,
    MATCHES,
    as_mask,
    conformed,
    has_names,
    has_unread_metadata,
    is_among,
    paths_table,
)
from oneshot_dist.formats.results.manifest import Part, PartIndex
from oneshot_dist.formats.tables import Column, read_table, write_table

INDEXING_COLUMNS = ["face_id", "tagged", "never_index", "vector"]


def write_file(root: Location, kind: str, table: pa.Table) -> StoredFile:
    path = f"parts/{uuid.uuid4().hex}.{kind}.parquet"
    # Vectors are all different and hardly compress, so trying would only cost time.
    return write_table(root, path, table, compressed=kind != "index")


def write_part(root: Location, rows: pa.Table) -> Part:
    """Stores some rows, of which there must be at least one, with any vectors that they have."""
    rows = conformed(rows, INDEXED_ROWS)
    files = paths_table(rows)
    part = Part(
        paths=write_file(root, "paths", files),
        detections=write_file(root, "detections", rows.select(DETECTIONS.names)),
        matches=write_file(root, "matches", rows.select(MATCHES.names)),
        rows=len(rows),
        galleries=galleries_of(rows),
        has_names=bool(has_names(rows).any()),
        has_unread_metadata=bool(has_unread_metadata(files).any()),
    )
    write_index(root, part, rows, np.ones(len(rows), bool))
    return part


def write_index(root: Location, part: Part, rows: pa.Table, is_current: np.ndarray) -> None:
    """Gives a part the vectors of its `rows`, except those of rows that later parts have replaced."""
    tagged = rows["tagged"].fill_null(0).to_numpy()
    could_have = is_current & can_be_indexed(rows)
    has_vector = could_have & as_mask(rows["vector"].is_valid())
    part.newest, part.index = _latest(tagged[could_have]), None
    if has_vector.any():
        part.index = PartIndex(
            file=write_file(root, "index", pa.table([only_where(has_vector, rows["vector"])], schema=INDEX)),
            oldest=tagged[has_vector].min(),
            newest_lacking=_latest(tagged[could_have & ~has_vector]),
        )


def can_be_indexed(rows: pa.Table) -> np.ndarray:
    return as_mask(rows["face_id"].is_valid()) & ~as_mask(rows["never_index"])


def read_part(root: Location, part: Part, columns: list[str]) -> pa.Table:
    """Reads only the files that hold these columns. A column that format 1 did not store is null."""
    found: dict[str, Column] = {}
    stored = (DETECTIONS, part.detections), (MATCHES, part.matches), (INDEX, part.index and part.index.file)
    for schema, file in stored:
        if file and (wanted := [name for name in columns if name in schema.names]):
            table = read_table(root, file, wanted)
            found.update(zip(table.column_names, table.columns, strict=True))
    schema = pa.schema(map(INDEXED_ROWS.field, columns))
    return conformed(pa.table(found or {"nothing": pa.nulls(part.rows)}), schema)


def current_masks(paths_by_part: list[pa.ChunkedArray]) -> list[np.ndarray]:
    """Returns, for each of a bucket's parts, which of its paths no later part has."""
    masks = [np.ones(len(paths), bool) for paths in paths_by_part]
    if len(masks) < 2:
        return masks
    # The first part is usually most of the bucket, so only the later ones go into a hash table.
    newest_first = paths_by_part[:0:-1]
    later = pa.chunked_array([chunk for paths in newest_first for chunk in paths.chunks], pa.string())
    owners = np.repeat(np.arange(len(newest_first)), list(map(len, newest_first)))
    is_last = owners[pc.index_in(later, later).to_numpy()] == owners
    of_later = np.split(is_last, np.cumsum(list(map(len, newest_first)))[:-1])
    return [~is_among(paths_by_part[0], later), *reversed(of_later)]


def galleries_of(rows: pa.Table) -> list[str]:
    return sorted(rows["gallery"].unique().drop_null().to_pylist())


def only_where(is_kept: np.ndarray, values: Column) -> Column:
    """Returns the values, with null wherever they are not kept."""
    return values if is_kept.all() else values.take(pa.array(np.arange(len(values)), mask=~is_kept))


def _latest(times: np.ndarray) -> float | None:
    return float(times.max()) if len(times) else None
