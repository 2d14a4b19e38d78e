"""A gallery from the names in an archive's files."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from oneshot_dist.commands.ingest.metadata.agreement import disagreeing
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.shards.shard_set import Shards
from tests.support.commands import exported, oneshot, read_csv, refused
from tests.support.metadata import exiftool, mwg, xmp
from tests.support.patterns import save_pattern

LEFT, RIGHT = (0.25, 0.5, 0.2, 0.5), (0.75, 0.5, 0.2, 0.5)


def test_a_gallery_from_regions_and_lone_names(real, assets, yunet, tmp_path):
    (archive := tmp_path / "archive").mkdir()
    ann, bob, other = real.people[:3]
    for name, people, number in (("1", (ann, bob), 1), ("2", (ann, other), 2), ("pair", (ann, bob), 3)):
        photo = Image.new("RGB", (500, 250))
        for place, person in enumerate(people):
            photo.paste(Image.open(real.photo(person, number)), (250 * place, 0))
        photo.transpose(Image.Transpose.ROTATE_90 if name == "2" else Image.Transpose.ROTATE_180).save(
            archive / f"{name}.jpg", quality=95
        )
    Image.open(real.photo(bob, 4)).crop((50, 40, 200, 210)).save(archive / "lone.jpg")
    shutil.copy(real.photo(other, 1), archive / "unlabelled.jpg")
    shutil.copy(real.photo(bob, 2), archive / "adobe.jpg")
    (archive / "adobe.xmp").write_bytes(
        xmp(regions=[("BOB", (0.5, 0.5, 0.4, 0.5)), ("Cy", (0.1, 0.1, 0.1, 0.1))])
    )
    turned = [("Ann", (0.5, 0.75, 0.5, 0.2)), ("Bob", (0.5, 0.25, 0.5, 0.2))]
    exiftool(
        ["-Orientation=3", mwg([("Ann", RIGHT), ("Bob", LEFT)], (500, 250)), archive / "1.jpg"],
        ["-Orientation=6", mwg(turned, (250, 500)), archive / "2.jpg"],
        ["-Orientation=3", "-PersonInImage=Ann", archive / "pair.jpg"],
        ["-PersonInImage=Bob", archive / "lone.jpg"],
    )
    flags = "--labels", "metadata", "--detector", yunet, "--embedder", assets / "models/sface.onnx"
    summary = oneshot("ingest", archive, "--out", tmp_path / "shards", *flags)
    people = Shards.open(Location.of(tmp_path / "shards")).people().to_pydict()
    assert (people["name"], people["photos"]) == (["Ann", "Bob", "Cy"], [2, 3, 0])
    skipped = read_csv(tmp_path / "shards/skipped.csv")
    assert [(Path(row["path"]).name, row["person"], row["reason"]) for row in skipped] == [
        ("2.jpg", "Bob", "disagrees"),
        ("adobe.jpg", "Cy", "no_faces"),
        ("pair.jpg", "Ann", "ambiguous"),
        ("", "Cy", "no_photos"),
    ]
    assert oneshot("ingest", archive, "--out", tmp_path / "shards", *flags) == summary

    oneshot("people", "alias", model := shutil.copytree(real.model, tmp_path / "model"), ann, "Ann")
    oneshot("tag", model, archive / "2.jpg", "--out", tmp_path / "results")
    (confirmed,) = (row for row in exported(tmp_path / "results", tmp_path) if row["basis"] == "region")
    assert confirmed["person"] == confirmed["candidate"] == ann


def test_an_archive_without_names_is_refused(tmp_path):
    save_pattern(tmp_path / "archive/a.png", 0, 0)
    ingest = (
        "ingest",
        tmp_path / "archive",
        "--out",
        tmp_path / "shards",
        "--detector",
        "none",
        "--embedder=none",
    )
    assert "none of its 1 photos has a named face region" in refused(*ingest, "--labels", "metadata")
    assert "only to check names from --labels metadata" in refused(*ingest)
    (tmp_path / "archive/a.xmp").write_bytes(xmp(persons=["Ann"]))
    assert oneshot(*ingest, "--labels", "metadata")["people"] == 1


def test_the_majority_of_a_persons_faces_decides():
    chance = np.random.default_rng(0)
    shown_by_label = [
        [0, 0, 0, 1],
        [2, 3],
        [4],
        [5, 5, 6, 6],
        [7] * 30 + [8] * 10,
        *([n, n] for n in range(9, 60)),
    ]
    shown = np.concatenate(shown_by_label)
    labels = np.repeat(np.arange(len(shown_by_label)), list(map(len, shown_by_label)))
    features = chance.normal(size=(60, 256))[shown] + 0.6 * chance.normal(size=(len(shown), 256))
    assert (disagreeing(features, labels) == np.isin(shown, [1, 2, 3, 5, 6, 8])).all()
