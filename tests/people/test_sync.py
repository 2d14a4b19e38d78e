import random
import shutil
from pathlib import Path

import numpy as np
import pytest

from oneshot_dist import api
from oneshot_dist.api import FaceModel
from oneshot_dist.faces import batch_cropping
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from tests.faults.permissions import with_mode
from tests.people.test_erase import found_in
from tests.support.commands import oneshot, refused, sets, with_warnings
from tests.support.patterns import SIZE, pattern, pooling_embedder, save_pattern


class Project:
    """A folder of pattern people, and the model that is kept in step with it."""

    def __init__(self, root):
        self.root, self.people, self.model = root, root / "people", root / "model"
        self.embedder = root / "embedder.onnx"
        self.command = "people", "sync", self.model, self.people
        self.command += "--embedder", self.embedder, "--detector", "none"

    def put(self, folder, person, *numbers):
        for number in numbers:
            save_pattern(self.people / folder / f"{person}-{number}.png", person, number)

    def sync(self, *options):
        return oneshot(*self.command, *options)

    def counts(self):
        return {person["name"]: person["photos"] for person in FaceModel(self.model).people()}

    def id_of(self, name):
        (person,) = FaceModel(self.model).people(name)
        return person["person_id"]

    def retrain(self, shards):
        """Trains on the folder as it is now, or on the shards if they exist."""
        if not shards.exists():
            oneshot("ingest", self.people, "--out", shards, "--detector", "none", "--size", SIZE)
        training = sets(phase_two__imprint=True, seed=FaceModel(self.model).version)
        oneshot("train", shards, "--out", self.model, "--embedder", self.embedder, *training)


FIRST = {"Ann": 3, "Bob": 2, "Cy": 1, "Dee Dee": 2, "Eve": 1, "Flo": 4}


def first_project(root):
    project = Project(root)
    for person, (name, photos) in enumerate(FIRST.items()):
        project.put(name, person, *range(photos))
    project.embedder.write_bytes(pooling_embedder())
    return project


@pytest.fixture(scope="module")
def synced_once(tmp_path_factory):
    """A project after its first sync, and a copy of it from which each test restores it."""
    project = first_project(tmp_path_factory.mktemp("sync") / "project")
    assert project.sync().items() >= {"version": 1, "created": True, "new_photos": 13}.items()
    return project, shutil.copytree(project.root, project.root.parent / "copy")


@pytest.fixture
def project(synced_once):
    project, copy = synced_once
    shutil.rmtree(project.root, ignore_errors=True)
    shutil.copytree(copy, project.root)
    return project


@pytest.fixture
def decoded(monkeypatch):
    """The photos that are decoded for cropping."""
    seen, decode = [], batch_cropping.decode_photo
    monkeypatch.setattr(batch_cropping, "decode_photo", lambda data: seen.append(data) or decode(data))
    return seen


def test_the_first_sync_gives_the_model_of_ingest_and_train_which_can_be_synced_too(project, tmp_path):
    oneshot("ingest", project.people, "--out", tmp_path / "shards", "--detector", "none", "--size", SIZE)
    oneshot("train", tmp_path / "shards", "--out", tmp_path / "model", "--embedder", project.embedder)
    synced, trained = (Model.open(Location.of(root)) for root in (project.model, tmp_path / "model"))
    arrays = (model.manifest.chunks[0].read(model.root) for model in (synced, trained))
    for found, expected in zip(*arrays, strict=True):
        np.testing.assert_array_equal(found, expected)
    assert synced.manifest.threshold == trained.manifest.threshold

    (project.people / "Ann/0-1.png").unlink()
    (project.people / "Bob").rename(project.people / "Robert")
    adopted = api.sync(tmp_path / "model", project.people)
    assert (adopted["new_photos"], adopted["gone"]) == (0, [str(project.people / "Ann/0-1.png")])
    shutil.rmtree(tmp_path / "shards")
    project.put("Flo", 5, 9)
    assert api.sync(tmp_path / "model", project.people)["new_photos"] == 1


def test_only_new_photos_are_decoded_and_bad_ones_are_reported_each_time(project, decoded):
    project.put("Gil", 20, 0)
    project.put("Twin of Ann", 0, 30)
    (project.people / "Bob/broken.jpg").write_bytes(b"not a photo")
    assert project.sync().items() >= {"version": 2, "new_people": 1, "new_photos": 1, "skipped": 2}.items()
    assert len(decoded) == 3
    (project.people / "Ann/0-0.png").rename(project.people / "Ann/moved.png")
    again, warnings = with_warnings(*project.command)
    assert (again["version"], again["gone"], len(decoded)) == (2, [], 3)
    assert "broken.jpg" in warnings and "looks like Ann" in warnings
    assert project.sync("--different-person")["new_people"] == 1


def test_what_is_gone_is_removed_only_when_asked_and_may_return(project, tmp_path):
    (project.people / "Ann/0-1.png").unlink()
    (project.people / "Cy").rename(tmp_path / "Cy")
    reported = project.sync()
    assert reported["gone"] == [str(project.people / path) for path in ("Ann/0-1.png", "Cy/2-0.png")]
    assert (reported["version"], project.counts()) == (1, FIRST)
    removed = project.sync("--remove")
    assert (removed["version"], removed["removed_people"], removed["removed_photos"]) == (2, 1, 2)
    oneshot("model", "rollback", project.model)
    assert project.sync("--remove")["removed_photos"] == 2
    project.put("Ann", 0, 1)
    (tmp_path / "Cy").rename(project.people / "Cy")
    assert project.sync()["new_photos"] == 2 and project.counts() == FIRST


def test_a_replaced_only_photo_keeps_the_person_and_a_misfiled_one_can_be_moved(project):
    cy = project.id_of("Cy")
    save_pattern(project.people / "Cy/2-0.png", 2, 7)
    project.put("Ann", 30, 0)
    project.sync("--remove")
    assert project.id_of("Cy") == cy and project.counts() == FIRST | {"Ann": 4}
    (project.people / "Gil").mkdir()
    (project.people / "Ann/30-0.png").rename(project.people / "Gil/30-0.png")
    assert "it is enrolled as Ann" in with_warnings(*project.command)[1]
    project.sync("--remove")
    assert project.counts() == FIRST | {"Gil": 1}


def test_a_missing_empty_or_unreadable_folder_removes_nobody(project, tmp_path):
    (project.people / "Cy/2-0.png").unlink()
    (project.people / "Eve/4-0.png").write_bytes(b"cut short")
    assert "Cy is empty" in with_warnings(*project.command, "--remove")[1]
    (project.people / "Ann").rename(project.people / "Ann B")
    with with_mode(0, project.people / "Ann B"):
        assert "no photo is counted as gone" in with_warnings(*project.command, "--remove")[1]
    project.people.rename(tmp_path / "elsewhere")
    assert "no such folder" in refused(*project.command, "--remove")
    project.people.mkdir()
    assert "no photos found" in refused(*project.command, "--remove")
    assert FaceModel(project.model).version == 1


def test_a_renamed_folder_is_the_same_person_even_in_a_later_training(project, tmp_path):
    FaceModel(project.model).merge("Cy", "Bob")
    (project.people / "Cy").rename(project.people / "Cyril")
    (project.people / "Ann").rename(project.people / "Annie")
    project.put("Annie", 0, 8)
    assert project.sync("--remove")["new_people"] == 0
    people = FaceModel(project.model).people()
    assert project.counts() == {"Ann": 4, "Bob": 3, "Dee Dee": 2, "Eve": 1, "Flo": 4}
    project.retrain(tmp_path / "shards")
    assert FaceModel(project.model).people() == people


def test_an_erase_leaves_no_trace_in_a_moved_model_and_no_sync_undoes_it(project, tmp_path):
    project.put("Dee Dee", 3, 5)
    project.put("Twin", 3, 6)
    project.sync()
    shutil.rmtree(project.people / "Twin")
    moved = project.model.rename(tmp_path / "moved")
    assert len(found_in([moved / "synced"], [b"Dee Dee"])) > 1
    receipt = FaceModel(moved).erase("Dee Dee")
    assert list(receipt["photos_in_shards"].values()) == [2] and not receipt["unreachable"]
    assert api.sync(moved, project.people)["erased_or_removed_by_hand"] == 3
    (project.people / "Dee Dee").rename(project.people / "Dee Dee Smith")
    project.put("Dee Dee Smith", 3, 7)
    assert api.sync(moved, project.people)["version"] == receipt["version"]
    assert not found_in([moved], [b"Dee Dee"])
    assert len(FaceModel(moved).photos("Ann")) == 3


def test_a_gallery_can_start_from_one_person_in_a_csv(tmp_path):
    project = Project(tmp_path)
    project.embedder.write_bytes(pooling_embedder())
    command = *project.command[:3], tmp_path / "list.csv", *project.command[4:]
    (tmp_path / "list.csv").write_text("path,person\npeople/all/0-0.png,Ann\n")
    assert "no photo can be used" in refused(*command)
    assert not [file for file in project.model.rglob("*") if file.is_file()]
    project.put("all", 0, 0)
    first, warnings = with_warnings(*command)
    assert (first["people"], first["threshold"]) == (1, None) and "more people" in warnings
    for person in range(200, 230):
        project.put("all", person, 0)
    rows = [f"people/all/{person}-0.png,{person}" for person in range(200, 230)]
    (tmp_path / "list.csv").write_text("\n".join(["path,person", "people/all/0-0.png,Ann", *rows]))
    grown = oneshot(*command)
    assert grown["threshold_change"].startswith(f"from none to {grown['threshold']:.4f}, because")
    assert [FaceModel(project.model).identify(pattern(n, 9))[0].person for n in (0, 207, 99)] == [
        "Ann",
        "207",
        None,
    ]
    assert "another embedder" in refused(*command[:4], "--embedder", tmp_path / "list.csv")


class History:
    """Changes a project at random, and keeps in plain sets what its model should hold."""

    def __init__(self, project, seed):
        self.project, self.random, self.step = project, random.Random(seed), 100
        self.folders = dict(enumerate(FIRST))  # by person, as are the next three
        self.names = dict(enumerate(FIRST))
        self.files = {person: set(range(photos)) for person, photos in enumerate(FIRST.values())}
        self.enrolled = {person: set(photos) for person, photos in self.files.items()}
        self.removed_people, self.removed_photos = set(), set()

    def change_folder(self):
        self.step += 1
        people, person = self.project.people, self.random.choice(sorted(self.folders))
        folder, action = people / self.folders[person], self.random.randrange(5)
        if action == 0:
            self.folders[self.step], self.files[self.step] = f"new {self.step}", {0}
            self.project.put(self.folders[self.step], self.step, 0)
        elif action == 1:
            self.files[person].add(self.step)
            self.project.put(folder.name, person, self.step)
        elif action == 2 and len(self.files[person]) > 1:
            self.files[person].remove(number := self.random.choice(sorted(self.files[person])))
            (folder / f"{person}-{number}.png").unlink()
        elif action == 3 and len(self.folders) > 3:
            shutil.rmtree(folder)
            del self.folders[person], self.files[person]
        elif self.files[person] & self.enrolled.get(person, set()):  # Only its photos show whose it is.
            self.folders[person] = folder.rename(people / f"renamed {self.step}").name

    def change_model(self):
        self.step += 1
        model, person = FaceModel(self.project.model), self.random.choice(sorted(self.enrolled))
        name, action = self.names[person], self.random.randrange(4)
        if action == 0:
            self.names[person] = f"by hand {self.step}"
            model.rename(name, self.names[person])
        elif action == 1 and len(self.enrolled) > 3:
            model.remove(name)
            self.removed_people.add(person)
            del self.enrolled[person]
        elif action == 2:
            self.project.retrain(self.project.model / "synced/shards")
        elif len(self.enrolled[person]) > 1:
            photo = self.random.choice(model.photos(name))
            model.remove(name, photo["photo_id"])
            self.enrolled[person].remove(number := self.number_of(photo))
            self.removed_photos.add((person, number))

    def sync(self):
        remove = self.random.random() < 0.5
        self.project.sync(*["--remove"] * remove)
        for person in self.files.keys() - self.removed_people:
            wanted = {number for number in self.files[person] if (person, number) not in self.removed_photos}
            self.names.setdefault(person, self.folders[person])
            if wanted:
                self.enrolled[person] = wanted if remove else wanted | self.enrolled.get(person, set())
        if remove:
            self.enrolled = {
                person: self.enrolled[person] for person in self.enrolled if person in self.files
            }

    @staticmethod
    def number_of(photo):
        return int(photo["source"].rpartition("-")[2].removesuffix(".png"))

    def check(self):
        model = FaceModel(self.project.model)
        expected = {self.names[person]: photos for person, photos in self.enrolled.items()}
        assert self.project.counts() == {name: len(photos) for name, photos in expected.items()}
        assert {name: set(map(self.number_of, model.photos(name))) for name in expected} == expected


@pytest.mark.parametrize("seed", range(2))
def test_any_history_leaves_the_people_and_photos_that_it_should(project, seed):
    history = History(project, seed)
    for _ in range(10):
        for _ in range(3):
            history.change_folder()
        history.sync()
        history.check()
        history.change_model()
        history.check()
    project.sync()
    version = FaceModel(project.model).version
    assert project.sync()["version"] == version


def test_a_photo_moved_out_of_the_wrong_folder_does_not_make_two_people_one(project):
    (project.people / "Gil").mkdir()
    (project.people / "Cy/2-0.png").rename(project.people / "Gil/2-0.png")
    project.put("Gil", 2, 1, 2), project.put("Cy", 40, 0), project.put("Ann", 30, 0)
    project.sync("--remove"), project.sync("--remove")
    assert (project.counts()["Gil"], project.counts()["Cy"]) == (3, 1)

    (project.people / "Hal").mkdir()
    (project.people / "Ann/30-0.png").rename(project.people / "Hal/30-0.png")
    (project.people / "Ann").rename(project.people / "Ann Lee")
    project.sync("--remove")
    assert (project.counts()["Ann"], project.counts()["Hal"]) == (3, 1)


def test_a_photo_added_during_a_merge_goes_with_the_erased_person(project):
    FaceModel(project.model).merge("Dee Dee", "Bob")
    project.put("Dee Dee", 3, 7), project.sync()
    FaceModel(project.model).rollback(1)
    FaceModel(project.model).erase("Dee Dee")
    assert not found_in([project.model], [b"Dee Dee"])


def test_a_photo_that_was_added_by_hand_is_never_gone(project, tmp_path):
    FaceModel(project.model).add(photo := save_pattern(tmp_path / "x.png", 0, 20), name="Ann")
    shutil.copy(photo, project.people / "Ann"), project.sync()
    (project.people / "Ann/x.png").unlink()
    assert project.sync("--remove")["removed_photos"] == 0


def test_a_removed_photo_neither_returns_nor_bars_its_path(project, tmp_path):
    removed = FaceModel(project.model).photos("Ann")[0]
    FaceModel(project.model).remove("Ann", removed["photo_id"])
    FaceModel(project.model).add(save_pattern(tmp_path / "x.png", 0, 20), name="Ann")
    shutil.rmtree(project.model / "synced/shards")
    added = FaceModel(project.model).photos("Ann")[-1]["photo_id"]
    assert "are gone or have changed" in refused("people", "remove", project.model, "Ann", "--photo", added)

    save_pattern(Path(removed["source"]), 0, 33)
    project.retrain(tmp_path / "shards")
    assert project.counts()["Ann"] == 4
