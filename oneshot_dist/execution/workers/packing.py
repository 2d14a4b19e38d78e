"""Turns work and results into bytes for another process."""

import io
import pickle
from typing import Any

import pyarrow as pa


def pack(value: Any) -> bytes:
    """Pickles a value. A plain pickle of a slice of a table would hold the whole table."""
    packed = io.BytesIO()
    _TablePickler(packed).dump(value)
    return packed.getvalue()


class _TablePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, pa.Table):
            return NotImplemented
        stream = pa.BufferOutputStream()
        with pa.ipc.new_stream(stream, value.schema) as writer:
            writer.write_table(value)
        return _read_table, (stream.getvalue(),)


def _read_table(stream: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(stream).read_all()
