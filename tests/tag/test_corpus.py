import gzip
import hashlib
import json
import os
import uuid
from datetime import datetime
from urllib.parse import quote_plus

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oneshot_dist.commands.tag.corpus import list_corpus
from oneshot_dist.commands.tag.deadline import seconds_until
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.spreadsheet import resolve_path
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.results.columns import LISTED

AWKWARD = "a b/é+%41#[김].JPG"


def listed(corpus, ours=()):
    return sorted(
        (row["path"], row["size"], row["stamp"])
        for files in list_corpus(Location.of(str(corpus)), ours)
        for row in files.to_pylist()
    )


def by_name(corpus, column):
    tables = list(list_corpus(Location.of(str(corpus)), []))
    assert all(files.schema == LISTED for files in tables)
    rows = pa.concat_tables(tables).to_pylist(maps_as_pydicts="strict")
    return {Location(row["path"]).name: row[column] for row in rows}


@pytest.mark.parametrize(
    "text",
    [
        f"path,size,etag\n{AWKWARD},5,abc\n",
        f"\ufeffNightly list\r\n\r\nETag;Size;KEY;notes\r\n"
        f'"""abc""";5.0;./{AWKWARD};x\r\n;;;\r\nd;0;a b/.DS_Store\r\n',
        f"path\tsize\tLast Modified\n{AWKWARD.replace('/', chr(92))}\t5\tabc\nx.xmp\t1\t1",
    ],
)
def test_a_csv_manifest_as_people_save_it(text, tmp_path):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert listed(tmp_path / "list.csv") == [(f"{tmp_path}/{AWKWARD}", 5, "abc")]


def test_a_manifest_of_bare_paths_sees_files_as_a_listing_does(anywhere):
    (anywhere / f"photos/{AWKWARD}").write(b"12345")
    (anywhere / "list.csv").write(f"path\nphotos/{AWKWARD}\n".encode())
    pq.write_table(pa.table({"Path": [f"{anywhere}/photos/{AWKWARD}"]}), sink := pa.BufferOutputStream())
    (anywhere / "list.parquet").write(sink.getvalue().to_pybytes())
    assert (
        listed(anywhere / "list.csv")
        == listed(anywhere / "list.parquet")
        == listed(anywhere / "photos")
        != []
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("list.csv", 'path,size\na.jpg,"1,024"', "'1,024' is not a plain number"),
        ("list.csv", "a.jpg\nb.jpg", "no header row with the column path"),
        ("list.parquet", "path\na.jpg", "Parquet"),
        ("manifest.json", "[]", "not the manifest.json of an S3 Inventory"),
    ],
)
def test_a_wrong_manifest_is_named(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(OneShotError, match=f"{name}.*{cause}"):
        listed(tmp_path / name)


@pytest.mark.parametrize("form", ["CSV", "Parquet"])
def test_an_s3_inventory_of_a_versioned_bucket(form, bucket):
    rows = [
        ("archive", AWKWARD, True, False, 5, "new"),
        ("archive", AWKWARD, False, False, 4, "old"),
        ("archive", "deleted.jpg", True, True, None, None),
        ("archive", "folder/", True, False, 0, "0"),
        ("archive", "results/parts/x", True, False, 9, "9"),
    ]
    if form == "CSV":
        cells = [
            [quote_plus(each, "/") if isinstance(each, str) else json.dumps(each) for each in row]
            for row in rows
        ]
        data = gzip.compress(
            "\n".join(",".join(f'"{each}"' for each in row) for row in cells).replace("null", "").encode()
        )
    else:
        names = ["bucket", "key", "is_latest", "is_delete_marker", "size", "e_tag"]
        pq.write_table(pa.table(list(zip(*rows, strict=True)), names), sink := pa.BufferOutputStream())
        data = sink.getvalue().to_pybytes()
    (bucket / "data/0").write(data)
    report = {
        "destinationBucket": f"arn:aws:s3:::{bucket.name}",
        "fileFormat": form,
        "fileSchema": "Bucket, Key, IsLatest, IsDeleteMarker, Size, ETag",
        "files": [{"key": "data/0", "MD5checksum": hashlib.md5(data).hexdigest()}],
    }
    (bucket / "manifest.json").write(json.dumps(report).encode())
    assert listed(bucket / "manifest.json", [Location("s3://archive/results")]) == [
        (f"s3://archive/{AWKWARD}", 5, "new")
    ]
    assert set(by_name(bucket / "manifest.json", "extras").values()) == {None}
    (bucket / "data/0").write(data[:-9])
    with pytest.raises(OneShotError, match="data/0: cut or altered"):
        listed(bucket / "manifest.json")


def test_a_local_file_that_is_looked_at_has_a_ctime(bucket, tmp_path):
    for name in ("a.jpg", "0.tar", "1.tar"):
        (tmp_path / name).write_text("x")
        os.utime(tmp_path / name, ns=(5, 5))
    ctimes = {file.name: file.stat().st_ctime_ns for file in tmp_path.iterdir()}
    (bucket / "remote.jpg").write(b"x")
    (tmp_path / "list.csv").write_text(f"path,size,etag\na.jpg\n0.tar,1,e\ngone.jpg\n{bucket}/remote.jpg\n")
    assert by_name(tmp_path, "ctime") == ctimes
    assert set(by_name(tmp_path, "stamp").values()) == {"5"}
    assert by_name(tmp_path / "a.jpg", "ctime") == {"a.jpg": ctimes["a.jpg"]}
    assert by_name(tmp_path / "{0..1}.tar", "ctime") == {name: ctimes[name] for name in ("0.tar", "1.tar")}
    unknown = dict.fromkeys(["0.tar", "gone.jpg", "remote.jpg"], 0)
    assert by_name(tmp_path / "list.csv", "ctime") == {"a.jpg": ctimes["a.jpg"], **unknown}
    assert by_name(bucket, "ctime") == {"remote.jpg": 0}


def test_a_csv_manifests_other_columns_are_kept_as_written(tmp_path):
    (tmp_path / "list.csv").write_text(
        ", Asset ID ,Path,size,etag,mtime,is_latest,note,note,note_2\n"
        '0,007,looked-at.jpg,,,,,"Two\nlines ",b,c\n'
        "1,,bare.jpg,1,e,9,true,,,\n"
        "2,1,old.jpg,1,e,9,false,,,\n"
        "3,1.50,short.jpg,1,e\n"
    )
    assert by_name(tmp_path / "list.csv", "extras") == {
        "looked-at.jpg": {"Asset ID": "007", "note": "Two\nlines ", "note_3": "b", "note_2": "c"},
        "bare.jpg": None,
        "short.jpg": {"Asset ID": "1.50"},
    }


@pytest.mark.parametrize("second_note", ["note", "note_2"])
def test_a_parquet_manifests_other_columns_become_text(second_note, tmp_path, capfd):
    columns = [
        ("__index_level_0__", [0, 1]),
        ("vector", [[1.0], [2.0]]),
        (" Asset ID", [7, None]),
        ("path", ["a.jpg", "b.jpg"]),
        ("note", pa.array(["007", ""]).dictionary_encode()),
        (second_note, [True, None]),
        ("thumbnail", [b"\xff\xd8", b""]),
        ("guid", pa.array([uuid.UUID(int=1).bytes, None], pa.uuid())),
    ]
    names, values = zip(*columns, strict=True)
    pq.write_table(pa.table(list(values), list(names)), tmp_path / "list.parquet")
    assert by_name(tmp_path / "list.parquet", "extras") == {
        "a.jpg": {"Asset ID": "7", "note": "007", "note_2": "true", "guid": str(uuid.UUID(int=1))},
        "b.jpg": None,
    }
    warnings = capfd.readouterr().err
    assert "vector is left out" in warnings and "thumbnail is left out" in warnings


def test_every_form_of_path_is_resolved_as_a_typed_one_is(anywhere):
    paths = [
        "a",
        "b/c",
        "./d",
        "../e",
        "f/../g",
        "h//i",
        "j\\k",
        "/l",
        "/m/./n",
        "o/",
        "s3://p/q//r",
        "s/t/..",
    ]
    (anywhere / "list.csv").write(
        "".join(["path,size,etag\n", *(f"{path},1,e\n" for path in paths)]).encode()
    )
    expected = sorted(resolve_path(path, anywhere) for path in paths)
    assert [path for path, _, _ in listed(anywhere / "list.csv")] == expected


def test_a_folder_is_listed_less_its_companions_and_with_any_name(tmp_path):
    folder = tmp_path / ".hidden é"
    for name in ("a.jpg", "a.jpg.xmp", ".b.jpg", "@eaDir/c.jpg", os.fsdecode(b"\xff.jpg")):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("x")
    assert by_name(folder, "extras") == {"a.jpg": None, "\\xff.jpg": None}


def test_a_listing_goes_past_its_first_page(bucket):
    map_threaded(lambda number: (bucket / f"photos/{number}.jpg").write(b"1"), range(1003))
    (bucket / "photos-elsewhere/a.jpg").write(b"1")
    assert len(listed(bucket / "photos")) == 1003


def test_deadlines():
    night = datetime(2030, 1, 31, 22, 0)
    expected = {
        "90s": 90,
        "5h 30m": 19_800,
        "1.5H": 5400,
        "6:00": 28_800,
        "23:00": 3600,
        "2030-01-31T22:01": 60,
    }
    assert {text: seconds_until(text, night) for text in expected} == expected
    for text in ("600", "20300131", "25:00", "soon"):
        with pytest.raises(OneShotError, match="expected such as"):
            seconds_until(text, night)
