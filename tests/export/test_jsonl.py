import json

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from oneshot_dist.commands.export.jsonl import write_jsonl
from oneshot_dist.files.storage import Location

SCHEMA = pa.schema({"text": pa.string(), "whole": pa.int32(), "real": pa.float64()})
ROW = st.fixed_dictionaries(
    {
        "text": st.none() | st.text() | st.text('"\\\n\x00é/'),
        "whole": st.none() | st.integers(-(2**31), 2**31 - 1),
        "real": st.none() | st.floats(allow_nan=False, allow_infinity=False),
    }
)


@given(tables=st.lists(st.lists(ROW, max_size=5), max_size=3))
def test_pythons_parser_reads_back_every_value(tables, tmp_path_factory):
    file = Location.of(tmp_path_factory.getbasetemp() / "rows.jsonl")
    count = write_jsonl(file, SCHEMA.names, (pa.Table.from_pylist(rows, SCHEMA)[1:] for rows in tables))
    expected = [row for rows in tables for row in rows[1:]]
    assert list(map(json.loads, file.read().splitlines())) == expected and count == len(expected)
