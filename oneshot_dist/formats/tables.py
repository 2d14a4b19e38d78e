"""Stores Arrow tables as checksummed Parquet files, and looks up and replaces their columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import StoredFile

type Column = pa.Array | pa.ChunkedArray


def write_table(root: Location, path: str, table: pa.Table, compressed: bool = True) -> StoredFile:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd" if compressed else "none", use_dictionary=compressed)
    return StoredFile.write(root, path, sink.getvalue().to_pybytes())


def read_table(root: Location, file: StoredFile, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(file.read(root))).read(columns, use_threads=False)


def look_up(wanted: Column, keys: Column, values: Column) -> pa.ChunkedArray:
    """Returns, for every wanted key, the value of the first equal key, or null if there is none."""
    return pc.take(values, pc.index_in(wanted, keys, skip_nulls=True))


def with_column(table: pa.Table, name: str, values: Column) -> pa.Table:
    """Returns the table with the named column replaced by `values`, cast to that column's type."""
    field = table.field(name)
    return table.set_column(table.schema.get_field_index(name), field, pc.cast(values, field.type))


def byte_span(values: Column) -> np.ndarray:
    """Returns the bytes of all the strings, end to end."""
    if not len(values):
        return np.zeros(0, np.uint8)
    array = values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values
    _, offsets, data = array.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[array.offset, array.offset + len(array)]]
    return np.frombuffer(data, np.uint8)[start:end]
