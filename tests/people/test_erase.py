import itertools
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from oneshot_dist.api import FaceModel
from oneshot_dist.cli.main import app
from oneshot_dist.commands.train import job
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.shards.shard_set import Shards, slice_crops
from tests.support.commands import exported, oneshot, refused, sets
from tests.support.fixtures import labelled_shards, name_of
from tests.support.patterns import pattern, save_pattern
from tests.support.results import night

PERSON = 9
NAMES = [name_of(PERSON), "An alias", "Their new name"]


def decoded(file):
    if file.suffix != ".parquet":
        return file.read_bytes()
    cells = (cell for column in pq.read_table(file).columns for cell in column.to_pylist())
    return b" ".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)


def found_in(folders, traces):
    files = [file for folder in folders for file in folder.rglob("*") if file.is_file()]
    return {
        file for file in files for content in [decoded(file)] if any(trace in content for trace in traces)
    }


def traces_of(root, ids):
    """Their names, and every vector and crop that any version or the shards hold of them."""
    traces = {name.encode() for name in NAMES}
    for version in Model.versions(Location.of(root)):
        for chunk, row in itertools.product(version.manifest.chunks, version.rows_of(ids)):
            if 0 <= (at := row - chunk.first) < chunk.rows:
                arrays = chunk.read(version.root)
                photos = arrays.photo_vectors[arrays.photo_counts[:at].sum() :][: arrays.photo_counts[at]]
                traces |= {
                    vector.tobytes()
                    for vector in (arrays.weights[at], arrays.centres[at], *arrays.tuple_vectors[at], *photos)
                }
        traces |= set(version.reference_crops(set(ids)).values())
    shards = Shards.open(version.training_shards().location)
    label = shards.people()["name"].to_pylist().index(NAMES[0])
    for shard in shards.manifest.shards:
        index = shard.read_index(shards.root, ["label", "offset", "size"])
        traces |= set(
            map(
                bytes,
                slice_crops(shard.tar.read(shards.root), index.filter(index["label"].to_numpy() == label)),
            )
        )
    return traces


@pytest.fixture
def lived(model, tmp_path):
    """A model in which they were trained, added again under an alias, merged and renamed."""
    opened = FaceModel(model)
    photo = save_pattern(tmp_path / "one.png", PERSON, 20)
    alias = opened.add(photo, name=NAMES[1], source="their site", different_person=True)["person_id"]
    opened.add(save_pattern(tmp_path / "two.png", 200, 0), name="Bystander")
    ids = [opened.merge(alias, NAMES[0])["person_id"], alias]
    opened.rename(NAMES[0], NAMES[2])
    (
        (model / "checkpoints/phase_two").mkdir(parents=True),
        (model / "checkpoints/phase_two/head").write_text(NAMES[0]),
    )
    (of_a_killed_run := model / f"versions/{'ab' * 8}").mkdir()
    (of_a_killed_run / ".0.partial").write_text(NAMES[1])
    return SimpleNamespace(
        ids=ids,
        traces=traces_of(model, ids) | {b"their site"},
        folders=[model, tmp_path / "shards", tmp_path / "results"],
    )


def test_nothing_is_left_of_them_and_nothing_brings_them_back(lived, model, gallery, tmp_path):
    results = tmp_path / "results"
    for number, person in enumerate((PERSON, PERSON, 3, 200)):
        save_pattern(tmp_path / f"corpus/{number}.png", person, 50 + number)
    tag = "tag", model, tmp_path / "corpus", "--out", results, "--index"
    oneshot(*tag)
    before = exported(results, tmp_path)
    (tmp_path / "decisions.csv").write_text(f"face_id,decision,person\n{before[1]['face_id']},yes,{NAMES[2]}")
    run = oneshot("review", "import", model, results, tmp_path / "decisions.csv")["run"]
    oneshot(
        "evaluate",
        model,
        tested := labelled_shards(tmp_path / "tested", [(PERSON, NAMES[0]), (3, name_of(3))]),
    )
    indexed = Results.open(Location.of(results)).read(0, ["path", "status", "vector"]).sort_by("path")
    lived.traces |= set(indexed["vector"].to_pylist()[:2])
    folders = [*lived.folders, tested]
    assert all(found_in([folder], lived.traces) for folder in folders)

    assert f"has since become {NAMES[2]!r}" in refused("people", "erase", model, NAMES[1], "--yes")
    declined = CliRunner().invoke(app, ["people", "erase", str(model), NAMES[2]], input="\n")
    assert declined.exit_code == 1 and f"{tmp_path}/shards 6" in " ".join(declined.stderr.split())
    assert not (model / "tombstones").exists()
    receipt = oneshot("people", "erase", model, NAMES[2], "--yes")
    assert receipt["faces_in_results"] == {str(results): 2} and sorted(
        receipt["photos_in_shards"].values()
    ) == [1, 6]
    assert not found_in(folders, lived.traces)
    assert [(row["person"], row["candidate"]) for row in exported(results, tmp_path)[:2]] == [
        (None, None)
    ] * 2
    assert exported(results, tmp_path)[2:] == before[2:]
    oneshot("export", results, "--since", run, "--out", tmp_path / "feed.jsonl")
    feed = list(map(json.loads, (tmp_path / "feed.jsonl").read_text().splitlines()))
    assert [(row["person_id"], row["person"]) for row in feed if row["change"] == "retracted"] == [
        (lived.ids[0], None)
    ] * 2

    assert oneshot("review", "import", model, results, tmp_path / "decisions.csv")["of_erased_people"] == 1
    assert "was erased" in refused("people", "add", model, tmp_path / "one.png", "--name", NAMES[0])
    oneshot("model", "rollback", model, 2)
    oneshot(*tag)
    assert [row["person"] for row in exported(results, tmp_path)] == [None, None, name_of(3), None]
    for shards in (tmp_path / "shards", shutil.copytree(gallery.shards, tmp_path / "imported again")):
        assert oneshot("train", shards, *gallery.training[1:], "--out", model)["people"] == 30
    assert not FaceModel(model).identify(pattern(PERSON, 77))[0].person and not found_in(
        folders, lived.traces
    )


class Killed(BaseException):
    pass


def killed_at(step, action, monkeypatch):
    """Lets that many writes and deletions happen, and then none. Returns whether it was cut short."""
    count = itertools.count()

    def mortal(method):
        def call(place, *arguments):
            if "/leases/" not in place.url and next(count) >= step:
                raise Killed
            return method(place, *arguments)

        return call

    with monkeypatch.context() as patch:
        for name in ("write", "create", "delete", "delete_folder"):
            patch.setattr(Location, name, mortal(getattr(Location, name)))
        try:
            action()
        except Killed:
            return True
    return False


def test_an_erase_killed_at_any_step_loses_nothing_and_is_completed(lived, model, tmp_path, monkeypatch):
    opened = Model.open(Location.of(model))
    night(tmp_path / "results", opened, {"a": [(int(opened.rows_of(lived.ids)[-1]), 0.99)], "b": [(3, 0.99)]})
    other = opened.person(3)["name"]
    opened.record_use("results", Location.of(tmp_path / "results"))
    for folder in lived.folders:
        shutil.copytree(folder, f"{folder}.kept")
    for step in itertools.count(0, 3):
        for folder in lived.folders:
            shutil.rmtree(folder), shutil.copytree(f"{folder}.kept", folder)
        was_cut = killed_at(step, lambda: FaceModel(model).erase(NAMES[2]), monkeypatch)
        for version in Model.versions(opened.root):
            assert all(chunk.read(opened.root) for chunk in version.manifest.chunks) and version.people()
        if not (model / "tombstones").exists():  # It was killed while it took its turn.
            assert FaceModel(model).version == opened.version
        elif not Tombstones.read(opened.root).all[0].finished:
            with pytest.raises(OneShotError, match="an erase has not finished"):
                FaceModel(model).rollback(1)
        FaceModel(model).erase(NAMES[2])
        assert not found_in(lived.folders, lived.traces), step
        assert (
            Shards.open(Location.of(tmp_path / "shards")).manifest.images == 135
            and len(FaceModel(model).people()) == 31
        )
        assert [row["person"] for row in exported(tmp_path / "results", tmp_path)] == [
            None,
            other,
        ]
        if not was_cut:
            break
    assert step > 30


def test_an_addition_killed_at_any_step_is_completed(model, tmp_path, monkeypatch):
    photo = save_pattern(tmp_path / "one.png", 200, 0)
    steps = (
        step
        for step in itertools.count()
        if not killed_at(step, lambda: FaceModel(model).add(photo, name="New"), monkeypatch)
    )
    assert (
        next(steps) > 5
        and FaceModel(model).version == 2
        and FaceModel(model).identify(pattern(200, 9))[0].person == "New"
    )


def test_a_running_job_cannot_bring_them_back(model, gallery, tmp_path, monkeypatch):
    running, launch = Model.open(Location.of(model)), job.launch

    def erased_meanwhile(*arguments):
        outcome = launch(*arguments)
        FaceModel(model).erase(name_of(PERSON))
        return outcome

    monkeypatch.setattr(job, "launch", erased_meanwhile)
    assert "erased during this training" in refused(
        "train", tmp_path / "shards", *gallery.training[1:], "--out", model, *sets(seed=1)
    )
    with pytest.raises(OneShotError, match="erased since this began"):
        night(tmp_path / "results", running, {"a": [(PERSON, 0.99)]})
    assert not found_in([model, tmp_path / "results"], [name_of(PERSON).encode()])


def test_a_namesake_is_spared(model, tmp_path):
    namesake = FaceModel(model).add(save_pattern(tmp_path / "one.png", 200, 0), name=NAMES[0], new=True)[
        "person_id"
    ]
    assert FaceModel(model).erase(namesake)["photos_in_shards"] == {str(tmp_path / "shards"): 0}
    assert [FaceModel(model).identify(pattern(number, 77))[0].person for number in (PERSON, 200)] == [
        NAMES[0],
        None,
    ]


def vectors_of(model, name):
    """The stored vectors of each class, in any version, whose labels include the name."""
    vectors = set()
    for version in Model.versions(Location.of(model)):
        labels = version.people()["labels"].to_pylist()
        for chunk in version.manifest.chunks:
            arrays = chunk.read(version.root)
            photos = np.split(arrays.photo_vectors, arrays.photo_counts.cumsum())
            for row in range(chunk.rows):
                if labels[chunk.first + row] == [name]:
                    vectors |= {photo.tobytes() for photo in photos[row]}
                if name in labels[chunk.first + row]:
                    vectors.add(arrays.centres[row].tobytes())
    return vectors


def candidate(model, version, person):
    return FaceModel(model, version).identify(pattern(person, 77))[0]


@pytest.mark.parametrize("erased_was_kept", [False, True])
def test_a_merge_that_was_rolled_back_keeps_nothing_of_them(erased_was_kept, model, tmp_path):
    opened, pair = FaceModel(model), [NAMES[0], name_of(4)]
    merged, kept = pair[::-1] if erased_was_kept else pair
    opened.merge(merged, kept)
    opened.merge(kept, name_of(5))
    opened.rollback(1)
    traces = vectors_of(model, NAMES[0]) | {NAMES[0].encode()}
    opened.erase(NAMES[0])

    assert not found_in([model], traces)
    for version in range(1, opened.version + 1):
        assert candidate(model, version, PERSON).person is None
        assert [candidate(model, version, person).person for person in (4, 5)] == [name_of(4), name_of(5)]


def test_a_rolled_back_merge_of_someone_added_by_hand_keeps_nothing_of_them(model, tmp_path):
    opened = FaceModel(model)
    opened.add(save_pattern(tmp_path / "one.png", 200, 0), name="By hand")
    opened.merge("By hand", name_of(25))
    assert candidate(model, 3, 200).candidate == name_of(25)
    added = Model.open(Location.of(model), 2)
    vector = added.manifest.chunks[-1].read(added.root).photo_vectors[0].tobytes()
    opened.rollback(1)
    opened.erase("By hand")
    assert not found_in([model], [vector, b"By hand"])
    assert [candidate(model, 3, person).person for person in (200, 25)] == [None, name_of(25)]


def test_a_tombstone_matches_the_name_in_any_letter_case(model, tmp_path):
    photo = save_pattern(tmp_path / "one.png", 200, 0)
    FaceModel(model).add(photo, name="Zoë Strauß")
    FaceModel(model).erase("Zoë Strauß")
    for name in ("zoë strauß", "ZOË STRAUSS"):
        assert "was erased" in refused("people", "add", model, photo, "--name", name)


def test_someone_whose_label_differs_only_in_case_is_spared(model, tmp_path):
    FaceModel(model).add(save_pattern(tmp_path / "one.png", 200, 0), name=NAMES[0].upper(), new=True)
    assert FaceModel(model).erase(NAMES[0].upper())["photos_in_shards"] == {str(tmp_path / "shards"): 0}
    assert candidate(model, None, PERSON).person == NAMES[0]


def test_a_namesake_whom_a_rollback_dropped_goes_with_them(model, tmp_path):
    opened = FaceModel(model)
    opened.add(save_pattern(tmp_path / "one.png", 200, 0), name=NAMES[0].upper(), new=True)
    opened.rollback(1)
    assert len(opened.erase(NAMES[0])["ids"]) == 2
    assert not found_in([model], [NAMES[0].encode(), NAMES[0].upper().encode()])


def test_a_training_after_a_merge_that_was_rolled_back_keeps_nothing_of_them(model, gallery, tmp_path):
    FaceModel(model).merge(NAMES[0], name_of(4))
    oneshot("train", tmp_path / "shards", *gallery.training[1:], "--out", model, *sets(seed=1))
    FaceModel(model).rollback(1)
    traces = vectors_of(model, NAMES[0]) | {NAMES[0].encode()}
    FaceModel(model).erase(NAMES[0])
    assert not found_in([model], traces)
    assert [candidate(model, 3, person).person for person in (PERSON, 4)] == [None, name_of(4)]


def test_a_training_commits_nothing_after_a_repeated_erase_took_its_files(
    model, gallery, tmp_path, monkeypatch
):
    shards, launch = shutil.copytree(tmp_path / "shards", tmp_path / "ingested again"), job.launch
    version = FaceModel(model).erase(NAMES[0])["version"]

    def erased_again_meanwhile(*arguments):
        assert not found_in([shards], [NAMES[0].encode()])
        outcome = launch(*arguments)
        FaceModel(model).erase(NAMES[0])
        return outcome

    monkeypatch.setattr(job, "launch", erased_again_meanwhile)
    assert "erased during this training" in refused("train", shards, *gallery.training[1:], "--out", model)
    assert FaceModel(model).version == version
