import gzip
import hashlib
import json
from datetime import datetime
from urllib.parse import quote_plus

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from oneshot_dist.commands.tag.corpus import list_corpus
from oneshot_dist.commands.tag.deadline import seconds_until
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location, map_threaded

AWKWARD = "a b/é+%41#[김].JPG"


def listed(corpus, ours=()):
    return sorted(
        tuple(row.values())
        for files in list_corpus(Location.of(str(corpus)), ours)
        for row in files.to_pylist()
    )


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
    (bucket / "data/0").write(data[:-9])
    with pytest.raises(OneShotError, match="data/0: cut or altered"):
        listed(bucket / "manifest.json")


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
