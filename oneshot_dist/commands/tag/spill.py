"""Holds a table of any length on the local disk, by hash of its paths, so that memory holds only a bucket."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from oneshot_dist.formats.results.snapshot import path_hashes, split_by_hash

_PILES = 256  # a multiple of any number of buckets up to it, since those only double


class Spill:
    def __init__(self, folder: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
        self._folder, self._schema, self.rows = folder, schema, 0
        with ExitStack() as files:
            piles = {}
            for table in tables:
                self.rows += len(table)
                for pile, rows in split_by_hash(table, path_hashes(table["path"]), _PILES):
                    if pile not in piles:
                        piles[pile] = files.enter_context(pa.ipc.new_stream(str(folder / str(pile)), schema))
                    piles[pile].write_table(rows)

    def read(self, bucket: int, buckets: int) -> pa.Table:
        files = (self._folder / str(pile) for pile in range(bucket % _PILES, _PILES, buckets))
        piles = [pa.ipc.open_stream(pa.OSFile(str(file))).read_all() for file in files if file.exists()]
        rows = pa.concat_tables([self._schema.empty_table(), *piles]).combine_chunks()
        return rows if buckets <= _PILES else rows.filter(path_hashes(rows["path"]) % buckets == bucket)
