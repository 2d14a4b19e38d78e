"""Shards and results that are out of reach, moved, copied, or another model's."""

import json
import shutil
from pathlib import Path

import pytest

from oneshot_dist.api import FaceModel
from oneshot_dist.commands.people.erase.erasing import Erasure
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.records import fingerprint
from oneshot_dist.formats.shards.shard_set import Shards
from tests.people.test_erase import found_in
from tests.support.commands import exported, oneshot, refused, sets
from tests.support.fixtures import name_of
from tests.support.patterns import save_pattern
from tests.support.results import night

RELEASED = Path(__file__).parents[1] / "releases/format_1/bucket"
ERASED, OTHER = name_of(9), name_of(3)


def row_of(model, name):
    return Model.open(Location.of(model)).people()["name"].to_pylist().index(name)


def tag(model, results, files=None):
    """Writes results as `tag` does, with no workers."""
    Model.open(Location.of(model)).record_use("results", Location.of(results))
    night(results, model, files or {})


def contents(*folders):
    return {file: file.read_bytes() for folder in folders for file in folder.rglob("*") if file.is_file()}


def as_released(project, out):
    """Rewrites the project's records as the first release left them: bare absolute paths, and no owner."""
    shutil.rmtree(project / "model/uses")
    (project / "model/uses").mkdir()
    results = str(project / "results")
    (project / f"model/uses/results-{fingerprint(results)}").write_text(results)
    (project / "results/owner.json").unlink()
    for file in project.glob("model/commits/*"):
        commit = json.loads(file.read_text())
        commit["shards"], commit["spec"]["out"] = str(project / "shards"), out
        file.write_text(json.dumps(commit))


@pytest.fixture
def project(model, tmp_path):
    """A folder with shards, a model and results, in which a person has confirmed a face as ERASED."""
    project = tmp_path / "project"
    project.mkdir()
    for folder in (model, tmp_path / "shards"):
        folder.rename(project / folder.name)
    model = project / "model"
    model_now = Model.open(Location.of(model))
    model_now.record_use("shards", Location.of(project / "shards"))
    tag(
        model,
        project / "results",
        {"a": [(row_of(model, ERASED), 0.99)], "b": [(row_of(model, OTHER), 0.99)]},
    )
    (tmp_path / "decisions.csv").write_text(f"face_id,decision,person\na 0,yes,{ERASED}\n")
    oneshot("review", "import", model, project / "results", tmp_path / "decisions.csv")
    return project


@pytest.fixture(params=["current", "released", "released with a relative --out"])
def any_project(request, project):
    if request.param != "current":
        as_released(project, str(project / "model") if request.param == "released" else "model")
    return project


def people_in(results, tmp_path):
    return [row["person"] for row in exported(results, tmp_path)]


@pytest.mark.parametrize("writer", ["tag", "import", "rename", "merge", "erase"])
def test_results_out_of_reach_are_reported_and_their_next_writer_erases(writer, project, tmp_path):
    model, results = project / "model", project / "results"
    results.rename(tmp_path / "unmounted")
    erasure = Erasure.plan(Location.of(model), ERASED)
    assert list(erasure.preview()["unreachable"]) == [str(results)]
    receipt = erasure.carry_out()
    assert list(receipt["unreachable"]) == [str(results)] and str(results) in receipt["not_erased"]

    (tmp_path / "unmounted").rename(results)
    assert people_in(results, tmp_path) == [ERASED, OTHER]
    (tmp_path / "more.csv").write_text(f"face_id,decision,person\nb 0,yes,{OTHER}\n")
    {
        "tag": lambda: tag(model, results),
        "import": lambda: oneshot("review", "import", model, results, tmp_path / "more.csv"),
        "rename": lambda: FaceModel(model).rename(name_of(4), "Renamed"),
        "merge": lambda: FaceModel(model).merge(name_of(4), name_of(5)),
        "erase": lambda: FaceModel(model).erase(ERASED),
    }[writer]()
    assert people_in(results, tmp_path) == [None, OTHER]
    assert not found_in([results], [ERASED.encode()])


def test_shards_out_of_reach_are_reported_and_erased_when_next_used(project, tmp_path):
    model, shards = project / "model", project / "shards"
    skipped = shutil.copytree(shards, tmp_path / "skipped")
    Model.open(Location.of(model)).record_use("shards", Location.of(skipped))
    shards.rename(tmp_path / "unmounted")
    receipt = oneshot("people", "erase", model, ERASED, "--yes", "--skip", skipped)
    assert (list(receipt["unreachable"]), list(receipt["left_alone"])) == ([str(shards)], [str(skipped)])

    (tmp_path / "unmounted").rename(shards)
    assert oneshot("evaluate", model, shards, *sets(device="cpu"))["strangers"] == 0
    assert not found_in([shards], [ERASED.encode()])
    assert oneshot("evaluate", model, skipped, *sets(device="cpu"))["strangers"] == 6


def test_a_copied_project_changes_its_own_data_only(any_project, tmp_path):
    copy, before = shutil.copytree(any_project, tmp_path / "copy"), contents(any_project)
    assert FaceModel(copy / "model").merge(OTHER, name_of(4))["results_updated"] == 1
    receipt = FaceModel(copy / "model").erase(ERASED)
    assert receipt["photos_in_shards"] == {str(copy / "shards"): 6}
    assert people_in(copy / "results", tmp_path) == [None, name_of(4)]
    assert not found_in([copy], [ERASED.encode()])
    assert contents(any_project) == before


def test_a_moved_project_finds_its_data(any_project, tmp_path):
    moved = any_project.rename(tmp_path / "moved")
    receipt = FaceModel(moved / "model").erase(ERASED)
    assert not receipt["unreachable"] and not found_in([moved], [ERASED.encode()])
    tag(moved / "model", moved / "results")


def test_a_model_copied_alone_leaves_the_originals_data(any_project, tmp_path):
    before = contents(any_project / "shards", any_project / "results")
    copy = shutil.copytree(any_project / "model", any_project / "experiment")
    assert FaceModel(copy).rename(OTHER, "Renamed")["results_updated"] == 0
    receipt = FaceModel(copy).erase(ERASED)
    assert sorted(receipt["left_alone"]) == [str(any_project / "results"), str(any_project / "shards")]
    with pytest.raises(OneShotError, match="is a separate copy"):
        tag(copy, any_project / "results")
    assert contents(any_project / "shards", any_project / "results") == before
    tag(copy, forked := shutil.copytree(any_project / "results", any_project / "forked"))
    assert people_in(forked, tmp_path) == [None, "Renamed"]


def test_a_model_moved_alone_keeps_its_data(any_project, tmp_path):
    moved = (any_project / "model").rename(tmp_path / "elsewhere")
    tag(moved, any_project / "results")
    FaceModel(moved).erase(ERASED)
    assert not found_in([any_project], [ERASED.encode()])


def test_the_first_releases_project_acts_on_its_copy(tmp_path):
    copy = shutil.copytree(RELEASED, tmp_path / "copy")
    receipt = oneshot("people", "erase", copy / "model", "Person 5", "--yes")
    assert receipt["photos_in_shards"] == {str(copy / "shards"): 6}
    assert list(receipt["faces_in_results"]) == [str(copy / "results")]
    assert not found_in([copy / "results", copy / "shards"], [b"Person 5"])
    assert Shards.open(Location.of(copy / "shards")).manifest.images == 88


@pytest.mark.parametrize("released", [False, True])
def test_another_model_is_refused_and_changes_nothing(released, project, tmp_path):
    results, other = project / "results", shutil.copytree(RELEASED / "onnx-model", tmp_path / "other")
    if released:
        as_released(project, "model")
    before = exported(results, tmp_path)
    save_pattern(tmp_path / "corpus/a.png", 3, 50)
    (tmp_path / "files.csv").write_text(f"path\n{tmp_path}/corpus/a.png\n")
    for command in (
        ("tag", other, tmp_path / "files.csv", "--out", results),
        ("review", "import", other, results, tmp_path / "decisions.csv"),
        ("review", "page", other, results, "--out", tmp_path / "page.html"),
        ("calibrate", other, results),
    ):
        assert "were made by another model" in refused(*command)
    assert exported(results, tmp_path) == before


def test_a_rollback_is_accepted_but_a_backup_from_before_an_erase_is_not(project, tmp_path):
    model, results = project / "model", project / "results"
    backup = shutil.copytree(model, tmp_path / "backup")
    FaceModel(model).erase(ERASED)
    FaceModel(model).rollback(1)
    tag(model, results)

    shutil.rmtree(model)
    backup.rename(model)
    with pytest.raises(OneShotError, match="may be an old backup"):
        tag(model, results)
    FaceModel(model).erase(ERASED)
    tag(model, results)
    assert people_in(results, tmp_path) == [None, OTHER]
