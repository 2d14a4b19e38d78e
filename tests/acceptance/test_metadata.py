"""Names in the files, on the LFW archive split. The captions and regions are made up from LFW's labels.

Each test prints figures that docs/metadata.md quotes.
"""

import random
import shutil
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.acceptance.test_lfw import write_labels
from tests.support.commands import exported, read_csv, show
from tests.support.commands import oneshot_process as oneshot
from tests.support.metadata import exiftool, mwg, xmp

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]

CENTRE, SIDE = 125, 250
GALLERY_PHOTOS, TEST_PHOTOS, STRANGERS = 4, 3, 600


@pytest.fixture(scope="module")
def archive(assets, yunet, tmp_path_factory):
    root, data = tmp_path_factory.mktemp("captions"), assets / "data/lfw"
    for row in read_csv(data / "archive.csv"):
        copy = root / "archive" / row["path"].removeprefix("photos/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(data / row["path"], copy)
    gallery = data / "archive-gallery.csv"
    oneshot("ingest", gallery, "--out", root / "shards", "--detector", yunet, "--face", "central")
    oneshot("train", root / "shards", "--out", root / "model", "--embedder", assets / "models/sface.onnx")
    return tagged(root, data)


def tagged(root, data):
    tag = "tag", root / "model", root / "archive", "--out", root / "results"
    oneshot(*tag)
    people = sorted(row["person"] for row in read_csv(data / "archive-gallery.csv"))
    archive = SimpleNamespace(root=root, tag=tag, people=people, photos=sorted(root.glob("archive/*/*.jpg")))
    archive.without_captions = precision_and_recall(archive)
    show("no captions", archive.without_captions)
    return archive


def precision_and_recall(archive):
    """Only the face at a photo's centre is labelled, so only it counts."""
    by_photo, enrolled = defaultdict(list), set(archive.people)
    for row in exported(archive.root / "results", archive.root):
        if row["face_id"]:
            by_photo[Path(row["path"])].append(row)
    central = {photo: min(faces, key=distance_from_centre) for photo, faces in by_photo.items()}
    named = {photo: face for photo, face in central.items() if face["person"]}
    right = sum(face["person"] == photo.parent.name for photo, face in named.items())
    return {
        "precision": round(100 * right / len(named), 2),
        "recall": round(100 * right / sum(photo.parent.name in enrolled for photo in archive.photos), 2),
        "by_caption": sum(face["basis"] == "caption" for face in named.values()),
    }


def distance_from_centre(face):
    x, y = face["left"] + face["width"] / 2, face["top"] + face["height"] / 2
    return (x - CENTRE) ** 2 + (y - CENTRE) ** 2


def with_captions(archive, share_right):
    """Every caption names one to three enrolled people who are absent, and perhaps the person shown."""
    chance = random.Random(0)
    for photo in archive.photos:
        shown = photo.parent.name
        names = [name for name in chance.sample(archive.people, chance.randint(1, 3)) if name != shown]
        names += [shown] * (chance.random() < share_right)
        chance.shuffle(names)
        caption = f"{', '.join(names).replace('_', ' ')} at a news conference on Tuesday."
        Path(f"{photo}.xmp").write_bytes(xmp(caption))
    summary = oneshot(*archive.tag)
    assert (summary["scored"], summary["metadata_read"]) == (0, len(archive.photos))
    return precision_and_recall(archive)


def test_captions_that_are_mostly_right_raise_recall(archive):
    show("made-up captions, right 7 times in 10", figures := with_captions(archive, 0.7))
    assert figures["recall"] > archive.without_captions["recall"] + 2 and figures["precision"] >= 99


def test_captions_that_are_all_wrong_do_little_harm(archive):
    show("made-up captions, all wrong", figures := with_captions(archive, 0))
    assert figures["precision"] >= 98 and figures["recall"] == archive.without_captions["recall"]


def test_a_gallery_from_regions_with_mistakes_is_as_good_as_one_from_folders(assets, yunet, tmp_path):
    """One photo a person leaves a wrong label nothing to disagree with, so each person has four here."""
    data, sface, chance = assets / "data/lfw", assets / "models/sface.onnx", random.Random(0)
    rows = read_csv(data / "archive-gallery.csv") + read_csv(data / "archive.csv")
    photos = defaultdict(list)
    for row in rows:
        photos[row["person"]].append(data / row["path"])
    strangers = chance.sample(photos.pop(""), STRANGERS)
    photos = {person: paths for person, paths in photos.items() if len(paths) > GALLERY_PHOTOS}
    tests = {person: paths[GALLERY_PHOTOS:][:TEST_PHOTOS] for person, paths in photos.items()}
    write_labels(tmp_path / "test.csv", tests | {"": strangers})

    labelled = [(path, person) for person, paths in photos.items() for path in paths[:GALLERY_PHOTOS]]
    wrong, commands = {path.name for path, _ in chance.sample(labelled, len(labelled) // 20)}, []
    for path, person in labelled:
        for folder in (tmp_path / "folders" / person, tmp_path / "regions"):
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder)
        name = chance.choice(sorted(photos.keys() - {person})) if path.name in wrong else person
        commands.append([mwg([(name, (0.5, 0.5, 0.4, 0.5))], (SIDE, SIDE)), tmp_path / "regions" / path.name])
    exiftool(*commands)

    def ingest(source, *flags):
        oneshot(
            "ingest", tmp_path / source, "--out", tmp_path / f"{source}-shards", "--detector", yunet, *flags
        )
        return tmp_path / f"{source}-shards"

    test, figures = ingest("test.csv", "--face", "central"), {}
    for source, flags in (
        ("folders", ["--face", "central"]),
        ("regions", ["--labels", "metadata", "--embedder", sface]),
    ):
        oneshot("train", ingest(source, *flags), "--out", tmp_path / f"{source}-model", "--embedder", sface)
        figures[source] = oneshot("evaluate", tmp_path / f"{source}-model", test)["naming"]
        show(f"gallery from {source}", figures[source])
    skipped = read_csv(tmp_path / "regions-shards/skipped.csv")
    left_out = {Path(row["path"]).name for row in skipped if row["reason"] == "disagrees"}
    counts = {"people": len(photos), "labels": len(labelled), "wrong": len(wrong)}
    show(
        "labels", counts | {"wrong_left_out": len(left_out & wrong), "right_left_out": len(left_out - wrong)}
    )
    for measure in ("precision", "recall"):
        assert figures["regions"][measure] >= figures["folders"][measure] - 0.01
