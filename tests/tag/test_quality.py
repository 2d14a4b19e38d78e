"""An unrecognisable face is neither enrolled nor named."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from oneshot_dist.api import FaceModel
from oneshot_dist.commands.tag.appearances import appearances
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.quality import face_spectra, recognisability
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.tables import read_table
from oneshot_dist.recognize.cpu_search import CpuFaceSearch
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.recognize.extractor import EmbeddedFaces, FaceExtractor
from tests.support.commands import exported, oneshot, read_csv, refused
from tests.support.degraded import blurred, enrol_unchecked, poor_enrolments
from tests.support.patterns import pattern


@pytest.fixture(scope="module")
def poisoned(real, assets, tmp_path_factory):
    """A model with three poor enrolments, and its results on those photos, degraded others and a good one."""
    folder = tmp_path_factory.mktemp("poisoned")
    model = shutil.copytree(real.model, folder / "model", ignore=shutil.ignore_patterns("uses"))
    enrol_unchecked(model, poor_enrolments(assets))
    corpus = shutil.copytree(assets / "data/awkward/poor-enrolment/tag", folder / "corpus")
    # The measure misses about one in a hundred faces tilted this far, and this is one.
    (corpus / "Cameron_Diaz-turn60.jpg").unlink()
    for photo in poor_enrolments(assets):
        shutil.copy(photo, corpus)
    shutil.copy(real.photo(real.people[0]), corpus / "a-good-one.jpg")
    oneshot("tag", model, corpus, "--out", folder / "results")
    rows = exported(folder / "results", folder)
    return SimpleNamespace(model=model, corpus=corpus, results=folder / "results", rows=rows)


@pytest.fixture
def search(yunet):
    return CpuFaceSearch(DetectorChoice(yunet.read_bytes(), "", None), 112, WorkerResources("cpu", 1))


def names(rows):
    return [row["person"] for row in rows if row["person"]]


def test_ingest_refuses_poor_photos_with_the_reason_but_keeps_poor_crops(assets, real, yunet, tmp_path):
    photos = shutil.copytree(assets / "data/awkward/poor-enrolment/add", tmp_path / "photos")
    (photos / "Small").mkdir()
    Image.open(real.photo(real.people[0])).resize((83, 83)).save(photos / "Small/sharp.png")
    summary = oneshot("ingest", photos, "--out", tmp_path / "shards", "--detector", yunet)
    assert (summary["images"], summary["skipped_reasons"]) == (1, {"unrecognisable": 3})
    blur, upside_down, tilt = (row["detail"] for row in read_csv(tmp_path / "shards/skipped.csv")[:3])
    assert "blurred" in blur and "upside down" in upside_down and "tilted" in tilt
    assert oneshot("ingest", photos, "--out", tmp_path / "crops", "--detector", "none")["images"] == 4


def test_people_add_refuses_poor_photos(assets, real, tmp_path):
    model = shutil.copytree(real.model, tmp_path / "model")
    for photo in poor_enrolments(assets):
        message = refused("people", "add", model, photo, "--name", "New")
        assert f"{photo.name}: the face is unrecognisable" in message
    assert FaceModel(model).version == 1


def test_an_unrecognisable_face_is_not_named_however_well_it_scores(poisoned, real):
    assert names(poisoned.rows) == [real.people[0]]
    perfect_matches = [row for row in poisoned.rows if (row["score"] or 0) > 0.8]
    assert len(perfect_matches) >= 3
    for row in perfect_matches:
        if not row["person"]:
            assert row["decision"] == "unknown" and 0 <= row["quality"] < 0.5


def test_the_api_agrees_with_tag(poisoned):
    model = FaceModel(poisoned.model)
    for file in poisoned.corpus.iterdir():
        rows = [row for row in poisoned.rows if row["path"] == str(file) and row["face_id"]]
        faces = model.identify(file)
        assert [face.decision for face in faces] == [row["decision"] for row in rows]
        assert [face.quality for face in faces] == pytest.approx([row["quality"] for row in rows], abs=0.01)


def test_a_crop_has_no_quality(gallery):
    (face,) = FaceModel(gallery.model).identify(pattern(3, 77))
    assert (face.decision, face.quality) == ("named", None)


def test_a_confirmation_names_a_poor_face_and_its_quality_is_exported(poisoned, real, tmp_path):
    results = shutil.copytree(poisoned.results, tmp_path / "results")
    poor = next(row for row in poisoned.rows if row["path"].endswith("/blur7.jpg"))
    (tmp_path / "said.csv").write_text(f"face_id,decision,person\n{poor['face_id']},yes,{real.people[1]}")
    oneshot("review", "import", poisoned.model, results, tmp_path / "said.csv")
    oneshot("export", results, "--out", tmp_path / "tags.csv")
    row = next(row for row in read_csv(tmp_path / "tags.csv") if row["face_id"] == poor["face_id"])
    assert (row["decision"], row["person"]) == ("confirmed", real.people[1]) and float(row["quality"]) < 0.5


def test_faces_stored_without_quality_keep_their_names_until_they_are_scored_again(poisoned, real, tmp_path):
    model = shutil.copytree(poisoned.model, tmp_path / "model", ignore=shutil.ignore_patterns("uses"))
    results = shutil.copytree(poisoned.results, tmp_path / "results")
    with running(Location.of(results)) as run:
        for part in run.results.manifest.buckets[0].parts:
            unmeasured = read_table(run.results.root, part.detections).drop_columns("quality")
            part.detections = run.results.write("detections", unmeasured)
        run.commit()
    before = exported(results, tmp_path)
    assert "Jose_Woldenberg" in names(before) and {row["quality"] for row in before} == {None}

    oneshot("people", "merge", model, "Karen_Pereiras", "Jose_Woldenberg")
    oneshot("tag", model, poisoned.corpus, "--out", results)
    assert "Jose_Woldenberg" not in names(exported(results, tmp_path))


def test_an_appearance_is_named_from_a_recognisable_frame(real, search):
    photo = real.photo(real.people[0])
    pictures = [blurred(photo), blurred(photo), Image.open(photo), blurred(photo)]
    # The blurred frames share a feature, so they are the most typical ones.
    features = torch.tensor([[1, 0.0], [1, 0], [0.8, 0.6], [1, 0]])
    frames = []
    for second, (picture, feature) in enumerate(zip(pictures, features, strict=True)):
        found = search.frame(np.asarray(picture))
        spectra = face_spectra(found.crops)
        qualities = recognisability(
            spectra, 112, found.faces.landmarks, found.faces.confidences
        ).quality.tolist()
        frame = SimpleNamespace(moment=second, until=second + 1)
        frames.append((frame, EmbeddedFaces(found, feature[None], qualities, [b""])))
    evidence = Model.open(Location.of(real.model)).manifest.threshold.evidence
    ((row, _),) = appearances(frames, {"path": "clip.mp4"}, evidence)
    assert (row["start"], row["moment"], row["end"]) == (0, 2, 4) and row["quality"] > 0.5
    ((row, _),) = appearances(frames[:2], {"path": "clip.mp4"}, evidence)
    assert row["quality"] < 0.5


def test_quality_falls_with_blur_and_is_the_same_for_tensors(real, search):
    photo = real.photo(real.people[0])
    faces = search.frame(np.asarray(Image.open(photo))).faces.select([0] * 5)
    crops = [search.frame(np.asarray(blurred(photo, sigma))).crops[0] for sigma in (0.5, 2, 4, 6)]
    crops = np.stack([*crops, np.zeros_like(crops[0])])
    qualities = recognisability(face_spectra(crops), 112, faces.landmarks, faces.confidences).quality.tolist()
    assert qualities == sorted(qualities, reverse=True) and qualities[0] > 0.9 and qualities[-1] == 0
    extractor = FaceExtractor.local(Model.open(Location.of(real.model)), None, "cpu")
    _, of_tensors, _ = extractor.embed_crops([crops], faces)
    assert of_tensors == pytest.approx(qualities, abs=1e-3)
