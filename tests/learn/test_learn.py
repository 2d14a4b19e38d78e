"""People's looks change along a line of patterns, so that each photo resembles only its neighbours."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc
import pytest
from PIL import Image

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.enrolment.learnt_views import scores_without_themselves
from tests.support.commands import exported, oneshot, refused, sets
from tests.support.fixtures import BASE, name_of
from tests.support.patterns import pattern, save_pattern

PERSON = BASE + 1  # This person was enrolled from one photo.


def save_changed(file, degrees, number=0, person=PERSON):
    """Saves the person, turned this far towards another pattern, with a part that is the photo's own."""
    angle = np.radians(degrees)
    first, last, own = (pattern(seed, 50) - 127.5 for seed in (person, 700, 800 + degrees + 100 * number))
    pixels = 127.5 + 0.7 * (np.cos(angle) * first + np.sin(angle) * last + 0.4 * own)
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file)


@pytest.fixture
def archive(model, tmp_path):
    corpus, results = tmp_path / "corpus", tmp_path / "results"
    for number in range(4):
        save_changed(corpus / f"near-{number}.png", 45, number)
    for degrees in (75, 100, 125):
        save_changed(corpus / f"{degrees}.png", degrees)
    save_pattern(corpus / "stranger.png", 99, 50)

    def tag(*options):
        oneshot("tag", model, corpus, "--out", results, *options)
        return {Path(row["path"]).stem: row for row in exported(results, tmp_path)}

    def decide(row, decision, person=PERSON):
        (tmp_path / "decisions.csv").write_text(
            f"face_id,decision,person\n{row['face_id']},{decision},{name_of(person)}\n"
        )
        return oneshot("review", "import", model, results, tmp_path / "decisions.csv")

    return SimpleNamespace(
        corpus=corpus,
        results=results,
        tag=tag,
        decide=decide,
        learn=lambda *options: oneshot("learn", model, results, *options),
        views=lambda: Model.open(Location.of(model)).views().filter(pc.field("vector").is_valid()),
    )


def named(rows):
    return {stem for stem, row in rows.items() if row["person"]}


NEAR = {f"near-{number}" for number in range(4)}


@pytest.mark.parametrize("index", ["--index", "--no-index"])
def test_learning_finds_missed_faces_and_then_changes_nothing(archive, index, model):
    before = archive.tag(index)
    assert named(before) == NEAR
    summary = archive.learn()
    assert (summary["views"], summary["photos_read"]) == (4, 4 if index == "--no-index" else 0)
    after = archive.tag()
    assert named(after) == NEAR | {"75"} and after["75"]["ntuple_score"] > before["75"]["ntuple_score"]

    # The face that was found is not sure against the labelled photo, so it never leads on to the next.
    for _ in range(3):
        again = archive.learn()
        assert (again["version"], again["photos_read"]) == (summary["version"], 0) and archive.tag() == after

    oneshot("model", "rollback", model)
    assert named(archive.tag()) == NEAR


def test_a_confirmed_face_is_learnt_first_and_a_rejected_one_is_taken_back_at_once(archive):
    rows = archive.tag("--index")
    archive.decide(rows["100"], "confirmed")
    assert archive.learn(*sets(views=3))["confirmed"] == 1 and len(archive.views()) == 3
    assert "75" in named(archive.tag())

    learnt = next(
        rows[stem] for stem in NEAR if rows[stem]["face_id"] in archive.views()["face_id"].to_pylist()
    )
    for row, decision in ((learnt, "rejected"), (rows["100"], "undo")):
        assert archive.decide(row, decision)["views_taken_back"] == 1
    archive.tag(), archive.learn()
    assert set(archive.views()["face_id"].to_pylist()) == {rows[stem]["face_id"] for stem in NEAR} - {
        learnt["face_id"]
    }


def test_copies_labelled_photos_and_deleted_photos_are_no_views(archive, gallery):
    shutil.copytree(gallery.root / "photos" / name_of(PERSON), archive.corpus / "labelled")
    shutil.copy(archive.corpus / "near-0.png", archive.corpus / "copy.png")
    Image.open(archive.corpus / "near-0.png").save(archive.corpus / "again.jpg", quality=98, subsampling=0)
    archive.tag()
    assert [archive.learn()[count] for count in ("views", "photos_read")] == [4, 0]
    (archive.corpus / "near-1.png").unlink()
    archive.tag()
    assert archive.learn()["taken_back"] == 1


def test_a_look_alike_with_many_photos_is_not_learnt_from_a_lucky_one(archive):
    shutil.rmtree(archive.corpus)
    save_changed(archive.corpus / "lucky.png", 45)
    for number in range(12):
        save_changed(archive.corpus / f"{number}.png", 61, number)
    before = archive.tag("--index")
    assert before["lucky"]["person"] and archive.learn()["views"] == 0


def test_views_follow_a_person_through_edits_and_go_when_they_are_erased(archive, model, gallery, tmp_path):
    archive.tag("--index"), archive.learn()
    vectors = archive.views()["vector"].to_pylist()
    learnt = Model.open(Location.of(model))
    centre = learnt.centres(np.array(archive.views()["row"][:1])).astype(np.float16).tobytes()
    oneshot("people", "add", model, save_pattern(tmp_path / "more.png", PERSON, 7), "--name", name_of(PERSON))
    assert "75" in named(archive.tag())

    oneshot("train", tmp_path / "shards", *gallery.training[1:], "--out", model, *sets(seed=5))
    assert "run `oneshot tag` first" in refused("learn", model, archive.results)
    assert "75" in named(archive.tag()) and len(archive.views()) == 4

    def stored():
        contents = b"".join(file.read_bytes() for file in model.rglob("*.safetensors"))
        views = [version.views()["vector"].to_pylist() for version in Model.versions(Location.of(model))]
        return centre in contents, any(set(vectors) & set(version) for version in views)

    assert stored() == (True, True)
    oneshot("people", "erase", model, name_of(PERSON), "--yes")
    assert stored() == (False, False) and not named(archive.tag())
    assert archive.learn()["views"] == 0
    oneshot("doctor", model)


def test_another_archive_with_the_same_photos_undoes_no_decision(archive, model, tmp_path):
    rows, other = archive.tag("--index"), tmp_path / "other"
    oneshot("tag", model, archive.corpus, "--out", other, "--index")
    archive.learn()
    archive.decide(rows["near-0"], "rejected"), archive.decide(rows["100"], "confirmed")
    version = archive.learn()["version"]
    assert oneshot("learn", model, other)["version"] == archive.learn()["version"] == version
    expected = {rows[stem]["face_id"] for stem in (NEAR | {"100"}) - {"near-0"}}
    assert set(archive.views()["face_id"].to_pylist()) == expected


def test_an_erased_persons_face_stays_as_nobody_elses_view(archive, model):
    rows = archive.tag("--index")
    archive.learn(), archive.decide(rows["near-0"], "confirmed", person=3)
    oneshot("people", "erase", model, name_of(3), "--yes")
    for version in Model.versions(Location.of(model)):
        assert rows["near-0"]["face_id"] not in version.views()["face_id"].to_pylist()
    oneshot("doctor", model)


def test_a_views_own_score_is_taken_without_it(archive, model):
    rows = archive.tag("--index")
    archive.learn()
    fair = scores_without_themselves(Model.open(Location.of(model))).to_pylist()
    score = next(view["score"] for view in fair if view["face_id"] == rows["near-0"]["face_id"])
    with_itself = archive.tag()["near-0"]["score"]
    archive.decide(rows["near-0"], "rejected")
    assert with_itself - 0.03 > score == pytest.approx(archive.tag()["near-0"]["score"], abs=0.015)
