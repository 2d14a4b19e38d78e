"""Stores Arrow tables as checksummed Parquet files, and looks up and replaces their columns."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import StoredFile

type Column = pa.Array | pa.ChunkedArray


def write_table(root: Location, path: str, table: pa.Table) -> StoredFile:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd")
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
