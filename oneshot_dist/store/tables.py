"""Arrow tables as checksummed Parquet files."""

import pyarrow as pa
import pyarrow.parquet as pq

from oneshot_dist.storage import Location
from oneshot_dist.store.records import StoredFile


def write_table(root: Location, path: str, table: pa.Table) -> StoredFile:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
    return StoredFile.write(root, path, sink.getvalue().to_pybytes())


def read_table(root: Location, file: StoredFile, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(file.read(root))).read(columns, use_threads=False)
