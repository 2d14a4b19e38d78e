"""The columns of the tables in RESULTS, and the operations that every such table needs."""

import zlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.formats.tables import Column

# A corpus's listing says this much about each file.
LISTED = pa.schema(
    {
        "path": pa.string(),
        "size": pa.int64(),
        "stamp": pa.string(),
        "ctime": pa.int64(),  # when a disk last changed the file in any way, or 0 if that is not known
        "extras": pa.map_(pa.string(), pa.string()),  # a manifest's other cells that are not empty, if any
        "sidecars": pa.string(),  # as `describe_sidecars` gives them, or null if the file has none
    }
)
# Detections, matches and the index have the same rows: one for each face, and one for each file or tar
# member with none. The rows of a file are consecutive.
DETECTIONS = pa.schema(
    {
        **{field.name: field.type for field in LISTED},
        "file_hash": pa.string(),  # by which a moved or copied file is known; null if the file failed
        "detector": pa.string(),
        "tagged": pa.float64(),  # when the file was searched, or 0 if that is not known
        "member": pa.string(),  # the name of a file inside a tar
        "status": pa.string(),
        "detail": pa.string(),
        "content": pa.string(),  # a hash of the image, or of a video's ends and the frame's moment
        "image_width": pa.int32(),  # once turned upright
        "image_height": pa.int32(),
        "orientation": pa.int8(),
        "face_id": pa.string(),
        "left": pa.int32(),
        "top": pa.int32(),
        "width": pa.int32(),
        "height": pa.int32(),
        "landmarks": pa.list_(pa.float32()),
        "detection_score": pa.float32(),
        "start": pa.float64(),
        "end": pa.float64(),
        "moment": pa.float64(),  # the time of the frame that the box and the score are from
        "quality": pa.float32(),  # null if no detector found the face, or if it was stored unmeasured
        "signature": pa.binary(),  # a perceptual hash, which survives saving the picture again
        "sidecars_read": pa.string(),  # `sidecars` or "" when the metadata was read, or null if it never was
        "captured": pa.string(),  # when the picture was taken, in ISO 8601, if the file says
        "caption": pa.string(),
        "persons_in_image": pa.list_(pa.string()),  # the names that the file's own metadata lists
        "region_name": pa.string(),  # the name in a region that a human drew on this face, or "" if removed
        "never_index": pa.bool_(),  # true if the face may be that of someone who was erased
    }
)
MATCHES = pa.schema(
    {
        "gallery": pa.string(),  # the people among whom these matches hold
        "model_version": pa.int32(),
        "candidate_id": pa.string(),
        "score": pa.float32(),
        "labelled_score": pa.float32(),  # against the candidate's labelled photos, without learnt views
        "rank_score": pa.float32(),  # what the classifier chose the candidate by, which a newcomer must beat
        "ntuple_candidate_id": pa.string(),
        "ntuple_score": pa.float32(),
    }
)
NAME_LABELS = ["caption", "persons_in_image", "region_name"]
LABELS = ["sidecars_read", "captured", *NAME_LABELS]  # all that comes from a file's metadata
INDEX = pa.schema({"vector": pa.binary()})
ROWS = pa.unify_schemas([DETECTIONS, MATCHES])
INDEXED_ROWS = pa.unify_schemas([ROWS, INDEX])

# The paths table has a row for each file, so that a run can be planned without reading any face.
_OF_A_FILE = [*LISTED.names, "file_hash", "detector", "sidecars_read"]
PATHS = pa.schema([*map(DETECTIONS.field, _OF_A_FILE), ("rows", pa.int32()), ("state", pa.int8())])
STATE_DONE, STATE_FAILED, STATE_UNREADABLE, STATE_GONE = range(4)  # A file has the worst of its rows' states.

# A decision carries enough about its face to know it again, wherever the picture turns up.
DECIDED_FACE = [
    "path", "face_id", "file_hash", "content", "moment", "image_width", "image_height",
    "left", "top", "width", "height", "landmarks", "detector", "signature",
]  # fmt: skip
# The `name` is used only if no model knows the id any more.
DECISIONS = pa.schema(
    [
        *map(DETECTIONS.field, DECIDED_FACE),
        *((name, pa.string()) for name in ("decision", "person_id", "name")),
    ]
)

ALIASES = pa.schema({"person_id": pa.string(), "name": pa.string()})

DONE = ("ok", "no_faces")  # the statuses of an image that was searched
GONE = "gone"  # the status of a row that hides a deleted file's older ones
UNMATCHED = ""  # the gallery of a face whose match was erased


def conformed(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Returns the table with exactly the schema's columns. Those that it lacks are null."""
    present = set(rows.column_names)
    columns = [
        rows[field.name] if field.name in present else pa.nulls(len(rows), field.type) for field in schema
    ]
    return pa.table(columns, schema.names).cast(schema)


def paths_table(rows: pa.Table) -> pa.Table:
    """Returns the `PATHS` table of some rows."""
    bounds, statuses = run_bounds(rows["path"]), rows["status"]
    states = np.select(
        [is_among(statuses, wanted) for wanted in (DONE, ["unreadable"], [GONE])],
        [STATE_DONE, STATE_UNREADABLE, STATE_GONE],
        STATE_FAILED,
    )
    files = rows.select(_OF_A_FILE).take(bounds[:-1])
    return pa.table([*files.columns, np.diff(bounds), np.maximum.reduceat(states, bounds[:-1])], schema=PATHS)


def has_names(rows: pa.Table) -> np.ndarray:
    """Returns which rows have a label that may hold a name."""
    return np.logical_or.reduce([as_mask(rows[name].is_valid()) for name in NAME_LABELS])


def has_unread_metadata(files: pa.Table) -> np.ndarray:
    """Returns which rows of a paths table are files whose metadata was never read, or has changed since."""
    was_searched = as_mask(files["file_hash"].is_valid()) | as_mask(pc.equal(files["state"], STATE_DONE))
    return was_searched & ~as_mask(pc.equal(files["sidecars_read"], files["sidecars"].fill_null("")))


def run_bounds(values: Column) -> np.ndarray:
    """Returns the row at which each run of equal values starts, and then the number of rows."""
    if not len(values):
        return np.zeros(1, int)
    return np.r_[0, 1 + np.flatnonzero(as_mask(pc.not_equal(values[1:], values[:-1]))), len(values)]


def as_mask(flags: Column) -> np.ndarray:
    """Returns Arrow's booleans as NumPy's, with false for null."""
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def is_among(values: Column, wanted: Column | list[str] | tuple[str, ...]) -> np.ndarray:
    if not len(wanted):
        return np.zeros(len(values), bool)
    return as_mask(pc.is_in(values, pa.array(wanted) if isinstance(wanted, list | tuple) else wanted))


def without_paths(rows: pa.Table, paths: Column) -> pa.Table:
    return rows.filter(~is_among(rows["path"], paths)) if len(paths) and len(rows) else rows


def joined(*columns: Column | str) -> pa.ChunkedArray:
    """Returns one text for each row, which is equal for two rows exactly when all these columns are."""
    return pc.binary_join_element_wise(*map(_as_text, columns), "\0", null_handling="replace")


def _as_text(column: Column | str) -> Column | str:
    if isinstance(column, str):
        return column
    if not pa.types.is_map(column.type):
        return column.cast(pa.string())
    if column.null_count == len(column):
        return pa.nulls(len(column), pa.string())
    maps = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return pc.binary_join(pa.ListArray.from_arrays(maps.offsets, joined(maps.keys, maps.items)), "\0")


def path_hashes(paths: Column) -> np.ndarray:
    as_bytes = paths.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return np.fromiter(map(zlib.crc32, as_bytes), np.uint32, len(paths))


def split_by_hash(table: pa.Table, hashes: np.ndarray, count: int) -> Iterator[tuple[int, pa.Table]]:
    """Groups a table's rows by their hash modulo `count`, leaving out empty groups."""
    groups = (hashes % count).astype(np.uint16)  # NumPy sorts so small a type in linear time.
    table, sizes = table.take(np.argsort(groups, kind="stable")), np.bincount(groups)
    ends = sizes.cumsum()
    return ((int(group), table[ends[group] - sizes[group] : ends[group]]) for group in np.flatnonzero(sizes))
