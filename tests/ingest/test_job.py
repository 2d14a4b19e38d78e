import shutil

import numpy as np
import pytest
import webdataset
from PIL import Image

from oneshot_dist.commands.ingest import job
from oneshot_dist.errors import BadImageError
from oneshot_dist.faces.labelled_face import labelled_face
from oneshot_dist.files.images import decode_crop
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.shards.shard_set import Shards, slice_crops
from tests.support.commands import oneshot, read_csv, refused
from tests.support.fixtures import name_of
from tests.support.patterns import SIZE, pattern, save_pattern

CROPS = ("--detector", "none", "--size", SIZE)


def test_shards_are_standard_webdataset_and_the_index_finds_each_crop(gallery):
    assert (gallery.ingested["images"], gallery.ingested["people"], gallery.ingested["skipped"]) == (
        141,
        31,
        0,
    )
    shards = Shards.open(Location.of(gallery.shards))
    names, persons = shards.people()["name"].to_pylist(), {name_of(person): person for person in range(31)}
    for shard in shards.manifest.shards:
        index = shard.read_index(shards.root, ["label", "path", "offset", "size"])
        samples = list(webdataset.WebDataset([(shards.root / shard.tar.path).url], shardshuffle=False))
        assert [sample["jpg"] for sample in samples] == slice_crops(shard.tar.read(shards.root), index)
        assert len(set(index["label"].to_pylist())) > len(index) / 3  # shuffled across people
        for sample, path in zip(samples, index["path"].to_pylist(), strict=True):
            original = pattern(persons[names[int(sample["cls"])]], int(path[-5]))
            assert np.abs(decode_crop(sample["jpg"]).astype(int) - original).mean() < 4


def test_ray_makes_the_same_shards(gallery, monkeypatch, tmp_path):
    monkeypatch.setattr(job, "_FEW_PHOTOS", 0)
    oneshot("ingest", gallery.root / "photos", "--out", tmp_path, *CROPS)
    assert (tmp_path / "shards.json").read_bytes() == (gallery.shards / "shards.json").read_bytes()


def test_running_again_resumes_and_other_settings_are_refused(gallery, tmp_path):
    out = shutil.copytree(gallery.shards, tmp_path / "shards")
    for name in ("shards.json", "index/000001.json", "shard-000001.tar"):
        (out / name).unlink()
    assert "no finished shards" in refused("train", out, "--out", tmp_path / "model")
    kept = (out / "shard-000000.tar").stat().st_mtime_ns
    oneshot("ingest", gallery.root / "photos", "--out", out, *CROPS)
    assert oneshot("ingest", gallery.root / "photos", "--out", out, *CROPS)["images"] == 141
    assert (out / "shards.json").read_bytes() == (gallery.shards / "shards.json").read_bytes()
    assert (out / "shard-000000.tar").stat().st_mtime_ns == kept
    assert "other photos or settings" in refused(
        "ingest", gallery.root / "photos", "--out", out, "--detector", "none"
    )
    assert "already holds other files" in refused(
        "ingest", gallery.root / "photos", "--out", tmp_path, *CROPS
    )


def test_when_no_photo_is_usable_the_folder_stays_free(tmp_path):
    (tmp_path / "labels.csv").write_text("path,person\na.png,Ann\n")
    assert "a.png: No such file" in refused(
        "ingest", tmp_path / "labels.csv", "--out", tmp_path / "shards", *CROPS
    )
    save_pattern(tmp_path / "a.png", 1, 0)
    assert oneshot("ingest", tmp_path / "labels.csv", "--out", tmp_path / "shards", *CROPS)["images"] == 1


def test_real_photos_that_cannot_be_trusted_are_listed_with_reasons(assets, yunet, tmp_path):
    photos, portrait = tmp_path / "photos", assets / "data/lfw/photos/Abdullah_Gul/Abdullah_Gul_0001.jpg"
    for name in ("Ann", "Bob", "Cy"):
        (photos / name).mkdir(parents=True)
    shutil.copy(portrait, photos / "Ann/good.jpg")
    (photos / "Ann/cut.jpg").write_bytes(portrait.read_bytes()[:3000])
    Image.new("RGB", (200, 200)).save(photos / "Ann/blank.png")
    Image.fromarray(np.tile(Image.open(portrait), (1, 2, 1))).save(photos / "Bob/two.jpg")

    summary = oneshot("ingest", photos, "--out", tmp_path / "shards", "--detector", yunet)
    assert (summary["images"], summary["people"], summary["skipped"], summary["skipped_people"]) == (
        1,
        1,
        3,
        2,
    )
    listed = [
        (row["path"].rpartition("/")[2], row["person"], row["reason"])
        for row in read_csv(tmp_path / "shards/skipped.csv")
    ]
    assert listed == [
        ("blank.png", "Ann", "no_faces"),
        ("cut.jpg", "Ann", "corrupt"),
        ("two.jpg", "Bob", "ambiguous"),
        ("", "Bob", "no_photos"),
        ("", "Cy", "no_photos"),
    ]
    assert (
        oneshot("ingest", photos, "--out", tmp_path / "central", "--detector", yunet, "--face", "central")[
            "people"
        ]
        == 2
    )


def test_the_labelled_face_dominates_by_position_and_size():
    middle, edge, large = [45, 45, 10, 10], [0, 45, 6, 6], [10, 20, 50, 50]
    assert labelled_face(np.array([edge, middle]), 100, 100, "dominant") == 1
    assert labelled_face(np.array([large, middle]), 100, 100, "dominant") == 0
    assert labelled_face(np.array([large, middle]), 100, 100, "central") == 1
    with pytest.raises(BadImageError, match="ambiguous"):
        labelled_face(np.array([[25, 40, 20, 20], [55, 40, 24, 24]]), 100, 100, "dominant")


def test_the_middle_of_a_group_does_not_dominate_but_can_be_picked():
    group = np.array([[130, 30, 40, 40], [230, 30, 40, 40], [30, 30, 38, 38]])
    with pytest.raises(BadImageError, match="face 1 at left 30, top 30, 38x38; face 2 at left 130"):
        labelled_face(group, 300, 100, "dominant")
    assert [labelled_face(group, 300, 100, choice) for choice in (1, 2, 3, "central")] == [2, 0, 1, 0]


def test_a_close_up_may_have_one_smaller_bystander_and_faces_cut_by_its_edge():
    subject, cut, left, right = [33, 33, 34, 34], [-15, 0, 36, 36], [1, 35, 28, 28], [71, 35, 28, 28]
    assert labelled_face(np.array([cut, subject, right]), 100, 100, "dominant") == 1
    for others in ([left, right], [[0, 0, 34, 34]]):
        with pytest.raises(BadImageError, match="ambiguous"):
            labelled_face(np.array([subject, *others]), 100, 100, "dominant")
