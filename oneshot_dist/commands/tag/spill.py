"""Spills a table of any length to the local disk by hash of its paths, to be read a bucket at a time."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from oneshot_dist.formats.results.snapshot import path_hashes, split_by_hash

_PARTITIONS = 256  # Bucket counts are powers of two, so any count up to this divides it.


class Spill:
    def __init__(self, folder: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
        self._folder, self._schema, self.rows = folder, schema, 0
        with ExitStack() as files:
            writers = {}
            for table in tables:
                self.rows += len(table)
                for key, rows in split_by_hash(table, path_hashes(table["path"]), _PARTITIONS):
                    if key not in writers:
                        writers[key] = files.enter_context(pa.ipc.new_stream(str(folder / str(key)), schema))
                    writers[key].write_table(rows)

    def read(self, bucket: int, buckets: int) -> pa.Table:
        files = (self._folder / str(key) for key in range(bucket % _PARTITIONS, _PARTITIONS, buckets))
        partitions = [pa.ipc.open_stream(pa.OSFile(str(file))).read_all() for file in files if file.exists()]
        rows = pa.concat_tables([self._schema.empty_table(), *partitions]).combine_chunks()
        return rows if buckets <= _PARTITIONS else rows.filter(path_hashes(rows["path"]) % buckets == bucket)
