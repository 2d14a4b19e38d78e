"""The LFW one-shot split with YuNet and SFace. Each test prints figures that docs/accuracy.md quotes."""

import csv
import shutil
import subprocess
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from tests.support.commands import command_line, read_csv, sets, show
from tests.support.commands import oneshot_process as oneshot
from tests.support.degraded import blurred, enrol_unchecked, poor_enrolments, turned

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]


@pytest.fixture(scope="module")
def lfw(assets, yunet, tmp_path_factory):
    root, data = tmp_path_factory.mktemp("lfw"), assets / "data/lfw"
    photos = defaultdict(list)
    for row in read_csv(data / "train.csv"):
        photos[row["person"]].append(data / row["path"])
    oneshot("ingest", data / "test.csv", "--out", root / "test", "--detector", yunet, "--face", "central")

    def train(name, chosen, *settings):
        write_labels(root / f"{name}.csv", chosen)
        oneshot("ingest", root / f"{name}.csv", "--out", root / f"{name}-shards", "--detector", yunet)
        return oneshot("train", root / f"{name}-shards", "--out", root / name, *settings)

    sface = "--embedder", assets / "models/sface.onnx"
    return SimpleNamespace(root=root, data=data, photos=photos, test=root / "test", train=train, sface=sface)


def write_labels(file, photos):
    with file.open("w", newline="") as stream:
        rows = [(path, person) for person, paths in photos.items() for path in paths]
        csv.writer(stream).writerows([("path", "person"), *rows])


def precision_among(strangers, measured):
    """Had this been the share of strangers. Every wrong name is counted as a stranger's."""
    naming = measured["naming"]
    right = (1 - strangers) * naming["recall"]
    wrong = strangers * naming["named"] * (1 - (naming["precision"] or 0)) / measured["strangers"]
    return right / (right + wrong) if naming["named"] else 1


def test_verification(lfw, yunet):
    summary = oneshot("verify", lfw.sface[1], lfw.data / "pairs.txt", "--detector", yunet)
    show("verify", summary)
    assert summary["pairs"] == 6000 and summary["accuracy"] >= 0.992


@pytest.fixture(scope="module")
def by_default(lfw):
    show("train", lfw.train("all", lfw.photos, *lfw.sface))
    return oneshot("evaluate", lfw.root / "all", lfw.test, "--report", lfw.root / "report.html")


def test_default_settings(by_default):
    show("evaluate", measured := by_default)
    assert measured["mlr"]["low_shot"]["coverage_at_99"] >= 0.99 and measured["mlr"]["recall_at_99"] >= 0.95
    assert measured["naming"]["precision"] >= 0.99 and measured["naming"]["recall"] >= 0.85
    assert measured["ntuple"]["low_shot"]["top1"] >= 0.95


def central_names(model, corpus, folder):
    """Tags a corpus of LFW photos, and returns the name, if any, of each photo's most central face."""
    oneshot("tag", model, corpus, "--out", folder / "results")
    oneshot("export", folder / "results", "--out", folder / "tags.csv")

    def distance_from_centre(face):
        left, top, width, height = (int(face[side]) for side in ("left", "top", "width", "height"))
        return np.hypot(left + width / 2 - 125, top + height / 2 - 125)

    faces = [row for row in read_csv(folder / "tags.csv") if row["face_id"]]
    return {face["path"]: face["person"] for face in sorted(faces, key=distance_from_centre, reverse=True)}


def test_tagging_the_test_photos(lfw, by_default, tmp_path):
    truth = {str(lfw.data / row["path"]): row["person"] for row in read_csv(lfw.data / "test.csv")}
    (tmp_path / "corpus.csv").write_text("\n".join(["path", *truth]))
    names = central_names(lfw.root / "all", tmp_path / "corpus.csv", tmp_path)
    verdicts = [name == truth[path] for path, name in names.items() if name]
    precision, recall = np.mean(verdicts), sum(verdicts) / sum(map(bool, truth.values()))
    show("tag", {"precision": precision, "recall": recall})
    assert precision >= 0.99 and recall >= 0.916


def test_poor_enrolments_draw_no_degraded_strangers(lfw, by_default, assets, tmp_path):
    model, corpus = shutil.copytree(lfw.root / "all", tmp_path / "model"), tmp_path / "corpus"
    poor = poor_enrolments(assets)
    for photo in poor:
        command = command_line("people", "add", model, photo, "--name", photo.parent.name)
        assert "unrecognisable" in subprocess.run(command, capture_output=True, text=True).stderr
    corpus.mkdir()
    strangers = [lfw.data / row["path"] for row in read_csv(lfw.data / "test.csv") if not row["person"]]
    strangers = [photo for photo in strangers if photo.parent.name not in {file.parent.name for file in poor}]
    for photo in strangers[::40][:120]:
        for sigma in (5, 7):
            blurred(photo, sigma).save(corpus / f"{photo.stem}-blur{sigma}.jpg", quality=90)
        for degrees in (45, 60, 180):
            turned(photo, degrees).save(corpus / f"{photo.stem}-turn{degrees}.jpg", quality=90)
    assert not any(central_names(model, corpus, tmp_path / "after-refusals").values())

    enrol_unchecked(model, poor)
    names = central_names(model, corpus, tmp_path / "poisoned")
    threshold = Model.open(Location.of(model)).manifest.threshold.value
    scores = [float(row["score"]) for row in read_csv(tmp_path / "poisoned/tags.csv") if row["score"]]
    wrong, above_threshold = sum(map(bool, names.values())), sum(score >= threshold for score in scores)
    show("poisoned", {"photos_with_faces": len(names), "above_threshold": above_threshold, "wrong": wrong})
    # A few misaligned faces pass for recognisable, as docs/quality.md says.
    assert above_threshold >= 20 and wrong <= 0.05 * above_threshold


def test_adding_the_training_photos_changes_nothing(lfw, by_default, tmp_path):
    model = shutil.copytree(lfw.root / "all", tmp_path / "model")
    hidden = (lfw.root / "all-shards").rename(tmp_path / "hidden")
    try:
        assert oneshot("people", "add", model, lfw.root / "all.csv")["version"] == 1
    finally:
        hidden.rename(lfw.root / "all-shards")


def test_people_added_later_are_named_as_well_as_those_trained(lfw, by_default):
    lfw.train("grown", {person: own for person, own in lfw.photos.items() if len(own) > 1}, *lfw.sface)
    write_labels(lfw.root / "later.csv", {person: own for person, own in lfw.photos.items() if len(own) == 1})
    show("add", oneshot("people", "add", lfw.root / "grown", lfw.root / "later.csv"))
    grown, trained = oneshot("evaluate", lfw.root / "grown", lfw.test), by_default
    show("grown", grown["mlr"] | grown["naming"])
    assert abs(grown["mlr"]["low_shot"]["top1"] - trained["mlr"]["low_shot"]["top1"]) <= 0.005
    assert grown["naming"]["precision"] >= 0.99


def test_told_the_true_share_of_strangers(lfw):
    lfw.train("told", lfw.photos, *lfw.sface, *sets(threshold__strangers=0.75))
    naming = oneshot("evaluate", lfw.root / "told", lfw.test)["naming"]
    show("75% strangers", naming)
    assert naming["precision"] >= 0.99 and naming["recall"] >= 0.92


@pytest.mark.parametrize(("people", "photos"), [(20, 100), (901, 1)])
def test_a_small_gallery_and_one_of_single_photos(people, photos, lfw):
    chosen = np.random.default_rng(0).permutation(sorted(lfw.photos))[:people]
    lfw.train(f"of-{people}", {person: lfw.photos[person][:photos] for person in chosen}, *lfw.sface)
    measured = oneshot("evaluate", lfw.root / f"of-{people}", lfw.test)
    show(f"{people} people", measured["naming"] | {"at_90%_strangers": precision_among(0.9, measured)})
    assert precision_among(0.9, measured) >= 0.99 and measured["naming"]["recall"] >= 0.7
