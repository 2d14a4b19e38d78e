"""What must be true of results, whatever their history. Each check reads only what a user could."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pyarrow.parquet as pq

from tests.support.commands import oneshot

_ROUNDING = 0.01  # The index keeps a byte for each dimension, which moves a score by less than this.
_PERSON_IN_IMAGE = "{http://iptc.org/std/Iptc4xmpExt/2008-02-29/}PersonInImage"


def export(results, file, *options):
    """Returns the last run that the export includes, and its rows."""
    run = oneshot("export", results, "--out", file, *options)["run"]
    return run, [json.loads(line) for line in file.read_bytes().splitlines()]


def keyed(rows):
    table = {_key(row): row for row in rows}
    assert len(table) == len(rows), "the export has a row twice"
    return table


def assert_same(actual, expected, subject):
    """Compares two dicts, and shows only the entries that differ."""
    differences = [
        f"{key}:\n  is        {actual.get(key)}\n  should be {expected.get(key)}"
        for key in sorted({*actual, *expected}, key=str)
        if actual.get(key) != expected.get(key)
    ]
    assert not differences, "\n".join([subject, *differences])


def replayed(rows, changes):
    """Applies the changes feed to an earlier export, as the manual tells a consumer to."""
    table = keyed(rows)
    for change in changes:
        key = _key(change)
        if change["change"] == "added":
            table[key] = {column: value for column, value in change.items() if column != "change"}
        elif not change["person_id"]:
            table.pop(key, None)
        elif key in table and table[key]["person_id"] == change["person_id"]:
            table[key] = table[key] | {"person": None, "person_id": None}
    return table


def assert_as_fresh(rows, fresh_rows, threshold):
    """Compares results with those of a first run, which knows of no review. Each file has one row."""
    fresh = {row["path"]: row for row in fresh_rows}
    assert sorted(row["path"] for row in rows) == sorted(fresh), "the files are not those of a fresh run"
    for row in rows:
        expected = fresh[row["path"]]
        columns = ["status", "left", "top", "width", "height"]
        is_borderline = abs(expected["score"] - threshold) < _ROUNDING
        if row["decision"] == "rejected":
            assert expected["person"] in (None, row["candidate"]), f"{row} hides the name in {expected}"
        elif row["decision"] != "confirmed" and not is_borderline:
            columns += ["person", "person_id"]
        assert all(row[column] == expected[column] for column in columns), f"{row}\nis fresh as\n{expected}"


def assert_sidecars_match(sidecars, rows, corpus):
    named = {f"{Path(row['path']).relative_to(corpus)}.xmp": [row["person"]] for row in rows if row["person"]}
    written = {
        str(file.relative_to(sidecars)): [
            item.text
            for bag in ElementTree.parse(file).iter(_PERSON_IN_IMAGE)
            for item in bag.iterfind("*/*")
        ]
        for file in sidecars.rglob("*.xmp")
    }
    assert_same(written, named, "the sidecars differ from the export")


def assert_in_no_byte(names, folders):
    traces = {form.encode() for name in names for form in (name, json.dumps(name)[1:-1])}
    for file in (file for folder in folders for file in folder.rglob("*") if traces and file.is_file()):
        content = file.read_bytes()
        if file.suffix == ".parquet":
            # Compressed pages can spell one name from scraps of others, so they are searched as cells.
            footer = content[-8 - int.from_bytes(content[-8:-4], "little") :]
            content = footer + str(pq.read_table(file).to_pydict()).encode()
        found = [trace.decode() for trace in traces if trace in content]
        assert not found, f"{file} holds the erased {found}"


def _key(row):
    return row["path"], row["member"], row["face_id"]
