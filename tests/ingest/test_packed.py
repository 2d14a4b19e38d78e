import gzip
import os
import shutil
from unittest.mock import Mock

import numpy as np
import pytest
import webdataset
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from oneshot_dist.commands.ingest.packed import pieces, shuffle, stage
from oneshot_dist.commands.ingest.packed.recordio import read_records
from oneshot_dist.commands.ingest.packed.tars import read_samples
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.images import decode_crop, encode_crop
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.shards.shard_set import Shards, slice_crops
from tests.support.commands import oneshot, read_csv, refused
from tests.support.packing import MAGIC, record, tar
from tests.support.patterns import SIZE, pattern


def contents(root):
    """(name, image) in the order stored."""
    shards = Shards.open(Location.of(str(root)))
    names, found = shards.people()["name"].to_pylist(), []
    for shard in shards.manifest.shards:
        index = shard.read_index(shards.root, ["label", "offset", "size"])
        images = map(bytes, slice_crops(shard.tar.read(shards.root), index))
        found += zip((names[label] for label in index["label"].to_pylist()), images, strict=True)
    return found


@pytest.mark.parametrize("layout", ["plain", "with-header"])
def test_recordio_written_by_mxnet(layout, assets, tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 50_001)
    summary = oneshot("ingest", assets / "data/recordio" / layout, "--out", tmp_path)
    assert (summary["images"], summary["people"], summary["skipped"]) == (60, 10, 0)
    originals = {
        file: np.asarray(Image.open(file).resize((112, 112)), int) for file in assets.glob("data/orl/*/*.pgm")
    }
    shown = set()
    for name, image in contents(tmp_path):
        grey = decode_crop(image)[..., 0]
        shown.add((name, min(originals, key=lambda file: np.abs(originals[file] - grey).sum()).parent))
    assert len(shown) == len({folder for _, folder in shown}) == 10


def test_recordio_cut_between_records_or_within_one_is_refused(assets, tmp_path):
    source = shutil.copytree(assets / "data/recordio/plain", tmp_path / "set", copy_function=shutil.copyfile)
    whole = (source / "train.rec").read_bytes()
    for size, cause in (
        (7384, "has 2 records, but train.idx lists 60"),
        (7000, "byte 3864: the file is cut short"),
    ):
        (source / "train.rec").write_bytes(whole[:size])
        assert cause in refused("ingest", source, "--out", tmp_path / "shards")


payloads = st.lists(st.sampled_from([MAGIC, MAGIC, b"abcd", b"\0\0\0\0", b"x"]), min_size=1, max_size=6).map(
    b"".join
)


@given(st.lists(st.tuples(st.integers(0, 2**24 - 1), payloads), min_size=1, max_size=6), st.integers(1, 90))
def test_any_cutting_of_a_recordio_file_finds_each_record_once(tmp_path_factory, samples, step):
    file = Location.of(tmp_path_factory.getbasetemp() / "any.rec")
    file.write(data := b"".join(record(*sample) for sample in samples))
    stretches = ((start, min(start + step, len(data))) for start in range(0, len(data), step))
    assert [sample[1:] for stretch in stretches for sample in read_records(file, *stretch)] == samples


@pytest.mark.parametrize("label", [-3, 1.5, 2**24, float("nan")])
def test_a_recordio_label_out_of_range_is_named(label, tmp_path):
    (tmp_path / "a.rec").write_bytes(record(label, b"image"))
    with pytest.raises(OneShotError, match=r"a\.rec, byte 0: label .* is out of range"):
        list(read_records(Location.of(tmp_path / "a.rec"), 0, 1))


def test_a_gzipped_webdataset_set_on_s3_trains(bucket, gallery, tmp_path):
    expected = []
    for number in range(3):
        with webdataset.TarWriter(str(tmp_path / "part.tar.gz")) as writer:
            for person in range(7 * number, 7 * number + 7):
                for photo in range(5):
                    expected.append((str(1000 * person + 3), encode_crop(pattern(person, photo))))
                    writer.write(
                        {"__key__": f"{person}_{photo}", "jpg": expected[-1][1], "cls": 1000 * person + 3}
                    )
        (bucket / f"set/faces-{number:04d}.tar.gz").write((tmp_path / "part.tar.gz").read_bytes())

    summary = oneshot(
        "ingest", bucket / "set/faces-{0000..0002}.tar.gz", "--out", bucket / "shards", "--size", SIZE
    )
    assert (summary["images"], summary["people"]) == (105, 21)
    assert sorted(contents(bucket / "shards")) == sorted(expected)  # byte for byte
    assert not (bucket / "shards/spills").is_folder()
    oneshot(
        "train",
        bucket / "shards",
        *gallery.training[1:],
        "--out",
        bucket / "model",
        "--set",
        "checkpoint.steps=15",
    )
    assert oneshot("evaluate", bucket / "model", bucket / "shards")["mlr"]["base"]["top1"] == 1


def test_a_set_sorted_by_person_is_shuffled_and_a_stopped_ingest_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "_LEAST_GROUP_BYTES", 200_000)
    for number in range(4):
        samples = [
            (person, encode_crop(pattern(person, photo)))
            for person in range(5 * number, 5 * number + 5)
            for photo in range(12)
        ]
        samples += [(number, b"\xff\xd8\xff broken"), (number, encode_crop(pattern(0, 0)[:16]))]
        members = [
            (f"a.b/{key}.{kind}", data)
            for key, (label, image) in enumerate(samples)
            for kind, data in (("cls", b"%d\n" % label), ("JPG", image))
        ]
        (tmp_path / f"{number}.tar").write_bytes(tar([("README.md", b""), *members]))
    command, out = ["ingest", tmp_path, "--out", tmp_path / "shards", "--size", SIZE], tmp_path / "shards"
    with monkeypatch.context() as patch:
        patch.setattr(stage.IngestFolder, "write_shards", Mock(side_effect=OSError("stopped")))
        assert refused(*command) == "stopped\n"
    (out / "spills/000001.json").unlink()
    spoiled = tmp_path / "0.tar"  # were it read again, the ingest would fail
    times = spoiled.stat()
    spoiled.write_bytes(b"x" * times.st_size)
    os.utime(spoiled, ns=(times.st_atime_ns, times.st_mtime_ns))

    summary = oneshot(*command)
    assert (summary["images"], summary["people"], summary["skipped_reasons"]) == (
        240,
        20,
        {"corrupt": 4, "wrong_size": 4},
    )
    assert read_csv(out / "skipped.csv")[0]["path"] == f"{tmp_path}/0.tar, a.b/60"
    assert len(list(out.glob("*.tar"))) > 2
    assert {int(name) // 5 for name, _ in contents(out)[:30]} == {0, 1, 2, 3}


def test_a_long_piece_is_spilled_in_bounded_batches(monkeypatch):
    monkeypatch.setattr(shuffle, "PIECE_BYTES", 5000)
    batches = list(shuffle._bounded_batches(iter([shuffle.Sample("", 0, bytes(1000))] * 100)))
    assert sum(map(len, batches)) == 100 and max(map(len, batches)) <= 10


WHOLE = tar([("0.jpg", bytes(700)), ("0.cls", b"4"), ("1.jpg", bytes(700)), ("1.cls", b"5")])


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.tar", WHOLE[:2560], "cut short"),  # exactly between two samples
        ("a.tar", WHOLE[:2600], "cut short"),
        ("a.tar", WHOLE[:900], "cut short"),
        ("a.tar", WHOLE[:2560] + b"x" + WHOLE[2561:], "damaged"),
        ("a.tgz", gzip.compress(WHOLE)[:-8] + bytes(8), "damaged"),
        ("a.tar", tar([("0.jpg", b"x"), ("1.jpg", b"x")]), "0: a sample needs an image and a .cls"),
        ("a.tar", tar([("0.jpg", b"x"), ("0.cls", b"-7")]), "label b'-7' is out of range"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tar_is_named(name, data, cause, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(OneShotError, match=f"{name}.*{cause}"):
        list(read_samples(Location.of(tmp_path / name)))


def test_a_file_missing_from_a_pattern_is_named(tmp_path):
    (tmp_path / "0.tar").write_bytes(WHOLE)
    assert "1.tar: no such file" in refused("ingest", tmp_path / "{0..1}.tar", "--out", tmp_path / "shards")
