"""The blocks of work that a run hands to its workers. A block has a row for each file, all of one bucket."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.formats.results.columns import INDEXED_ROWS, LISTED, run_bounds
from oneshot_dist.formats.results.snapshot import Results

_STORED = pa.list_(pa.struct(INDEXED_ROWS))
BLOCK = pa.schema(
    [
        *LISTED,
        ("bucket", pa.int32()),
        ("known", pa.bool_()),  # whether the results have the file now
        ("rescored", pa.bool_()),  # whether its stored faces are only to be scored again
        ("stored", _STORED),  # the rows that its path has, or had until it was retracted
    ]
)


def with_stored_rows(results: Results, bucket: int, files: pa.Table, rescored: bool) -> pa.Table:
    """Returns a bucket's files as rows of blocks. They need `LISTED` and `known`."""
    known, unknown = (files["path"].filter(pc.equal(files["known"], is_known)) for is_known in (True, False))
    rows = pa.concat_tables(
        [
            results.read(bucket, INDEXED_ROWS.names, known),
            results.read(bucket, INDEXED_ROWS.names, unknown, absent=True),
        ]
    )
    stored = pa.nulls(len(files), _STORED)
    if len(rows):
        bounds = run_bounds(rows["path"])
        by_file = pa.ListArray.from_arrays(bounds.astype(np.int32), rows.to_struct_array().combine_chunks())
        stored = by_file.take(pc.index_in(files["path"], rows["path"].take(bounds[:-1])))
    buckets, flags = np.full(len(files), bucket, np.int32), np.full(len(files), rescored)
    return pa.table(
        [*files.select(LISTED.names).columns, buckets, files["known"], flags, stored], schema=BLOCK
    )


def stored_rows(block: pa.Table) -> pa.Table:
    rows = pc.list_flatten(block["stored"])
    return pa.Table.from_struct_array(rows) if len(rows) else INDEXED_ROWS.empty_table()
