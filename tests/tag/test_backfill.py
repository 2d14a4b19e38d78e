import shutil
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from PIL import Image

from oneshot_dist.api import FaceModel
from oneshot_dist.commands.tag import job
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results import manifest as results_manifest
from oneshot_dist.formats.results.snapshot import Results
from tests.support.commands import exported, oneshot, refused, sets, with_warnings
from tests.support.fixtures import name_of
from tests.support.patterns import pattern, save_pattern


def sibling(number):
    """Enough like person 4 to be named as them."""
    return Image.fromarray((0.62 * pattern(4, number) + 0.38 * pattern(300, number)).astype("uint8"))


def vectors(results):
    rows = Results.open(Location.of(results)).read(0, ["path", "status", "vector"])
    return {Path(row["path"]).name for row in rows.to_pylist() if row["vector"]}


@pytest.fixture
def corpus(tmp_path):
    for person in (*range(20), 200, 201, 202):
        save_pattern(tmp_path / f"corpus/{person:03d}.png", person, 50)
    sibling(50).save(tmp_path / "corpus/sibling.png")
    return tmp_path / "corpus"


def add_two_people(model, tmp_path):
    sibling(0).save(tmp_path / "sibling.png")
    FaceModel(model).add(tmp_path / "sibling.png", name="Sibling", different_person=True)
    FaceModel(model).add(save_pattern(tmp_path / "new.png", 200, 0), name="Newcomer")


def test_backfill_from_images_gives_what_a_fresh_run_does(model, corpus, tmp_path, monkeypatch):
    results = tmp_path / "results"
    tag = "tag", model, corpus, "--out", results
    oneshot(*tag)
    assert exported(results, tmp_path)[-1]["person"] == name_of(4) and not list(
        results.glob("parts/*.index.*")
    )

    add_two_people(model, tmp_path)
    save_pattern(corpus / "tonight.png", 200, 51)
    latest = FaceModel(model)
    fresh = [face.person for file in sorted(corpus.iterdir()) for face in latest.identify(file)]
    monkeypatch.setattr(job, "_LONG_BACKFILL", 2)
    first, warnings = with_warnings(*tag, *sets(backfill=2))
    assert (first["scored"], first["rescored"]) == (3, 2) and 2 <= first["left"] < 10
    assert f"{first['left'] + 2} files must be read again. With --index" in warnings
    assert oneshot(*tag)["rescored"] == first["left"]
    assert [row["person"] for row in exported(results, tmp_path)] == fresh
    assert fresh[-5:] == ["Newcomer", None, None, "Sibling", "Newcomer"]
    assert oneshot(*tag)["unchanged"] == 25 and len(Results.open(Location.of(results)).manifest.namings) == 1


@pytest.mark.parametrize("classifier", ["mlr", "ntuple", "knn", "hybrid"])
def test_backfill_from_the_index_reads_no_image(classifier, gallery, corpus, tmp_path):
    model, results = tmp_path / "model", tmp_path / "results"
    oneshot("train", *gallery.training, "--out", model, *sets(classifier__kind=classifier))
    manifest = tmp_path / "list.csv"
    manifest.write_text("path,size,etag\n" + "".join(f"{file},1,same\n" for file in corpus.iterdir()))
    oneshot("tag", model, manifest, "--out", results, "--index")
    add_two_people(model, tmp_path)
    oneshot("people", "merge", model, name_of(2), name_of(3))
    latest = FaceModel(model)
    fresh = [face for file in sorted(corpus.iterdir()) for face in latest.identify(file)]

    shutil.rmtree(corpus)
    summary = oneshot("tag", model, manifest, "--out", results)
    assert (summary["failed"], summary["left"]) == (0, 0) and summary["scored"] == summary["rescored"]
    rows = exported(results, tmp_path)
    assert [row["person"] for row in rows] == [face.person for face in fresh]
    assert [row["score"] for row in rows] == pytest.approx([face.score for face in fresh], abs=0.003)
    assert (rows[-4]["person"], len(vectors(results))) == ("Newcomer", 24)


def test_the_index_fills_within_the_budget_stays_on_expires_and_is_dropped(
    model, corpus, tmp_path, monkeypatch
):
    results = tmp_path / "results"
    tag = "tag", model, corpus, "--out", results
    assert "add --index" in refused(*tag, *sets(index_days=5))
    run = oneshot(*tag)["run"]
    assert oneshot(*tag, "--index", *sets(backfill=10))["left"] == 14 and len(vectors(results)) == 10
    assert oneshot(*tag)["rescored"] == 14 and len(vectors(results)) == 24
    assert oneshot("export", results, "--since", run, "--out", tmp_path / "feed.csv")["rows"] == 0

    gone = (
        Results.open(Location.of(results)).read(0, ["path", "status", "vector"]).sort_by("path")["vector"][0]
    )
    (corpus / "000.png").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(job, "score", Mock(side_effect=OneShotError("stopped")))
        refused(*tag)
    assert not [file for file in results.glob("parts/*") if gone.as_py() in file.read_bytes()]

    age = time.time() - max(
        part.newest for part in Results.open(Location.of(results)).manifest.parts() if part.newest
    )
    monkeypatch.setattr(results_manifest, "time", SimpleNamespace(time=lambda: time.time() - age + 86_400))
    assert oneshot(*tag, *sets(index_days=0.5))["scored"] == 0 and not vectors(results)
    assert oneshot(*tag)["scored"] == 0
    assert oneshot(*tag, *sets(index_days=0))["rescored"] == 23
    oneshot(*tag, "--no-index")
    assert not list(results.glob("parts/*.index.*")) and oneshot(*tag)["scored"] == 0


def test_an_erased_persons_faces_never_return_to_the_index(model, corpus, tmp_path):
    tag = "tag", model, corpus, "--out", tmp_path / "results", "--index"
    oneshot(*tag)
    everyone = vectors(tmp_path / "results")
    save_pattern(corpus / "absent.png", 200, 51), oneshot(*tag)
    (corpus / "absent.png").rename(tmp_path / "absent.png"), oneshot(*tag)
    FaceModel(model).add(save_pattern(tmp_path / "new.png", 200, 0), name="Never tagged")
    for name in (name_of(7), "Never tagged"):
        oneshot("people", "erase", model, name, "--yes")
    (tmp_path / "absent.png").rename(corpus / "absent.png"), oneshot(*tag)
    assert "absent.png" not in vectors(tmp_path / "results")
    # A stranger who is somewhat like either of them may be left out too.
    assert everyone - vectors(tmp_path / "results") - {"201.png", "202.png"} == {"007.png", "200.png"}


def test_a_new_embedder_reads_the_images_again_but_detects_nothing(model, gallery, tmp_path):
    for person in (3, 99):
        save_pattern(tmp_path / f"corpus/{person}.png", person, 50)
    tag = "tag", model, tmp_path / "corpus", "--out", tmp_path / "results", "--index"
    oneshot(*tag)
    before = exported(tmp_path / "results", tmp_path)
    oneshot("train", *gallery.training, "--out", model, *sets(embedder="pixels", phase_two__imprint=True))
    assert (
        oneshot(*tag)["rescored"] == 2
        and 'stage="detect"' not in (tmp_path / "results/metrics.prom").read_text()
    )
    after = exported(tmp_path / "results", tmp_path)
    assert [(row["face_id"], row["person"], 2) for row in before] == [
        (row["face_id"], row["person"], row["model_version"]) for row in after
    ]
