import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from PIL import Image

from oneshot_dist.api import FaceModel, OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from tests.support.commands import exported, oneshot, refused, sets
from tests.support.fixtures import BASE, name_of, upload
from tests.support.patterns import SIZE, pattern, save_pattern
from tests.support.results import night


def photo(folder, person, number=0):
    return save_pattern(folder / f"{person}-{number}.png", person, number)


def names(model, *people):
    opened = FaceModel(model)
    faces = [opened.identify(pattern(person, 77))[0] for person in people]
    assert all(face.ntuple_candidate == face.person for face in faces if face.person)
    return [face.person for face in faces]


def test_one_photo_is_enough_and_adding_it_again_changes_nothing(model, gallery, tmp_path):
    command = "people", "add", model, photo(tmp_path, 200), "--name", " Zoe\u0308  Lee", "--wikidata", "q42"
    added = oneshot(*command, "--source", "a press kit")
    assert (added["version"], added["new_people"], added["look_alikes"]) == (2, 1, [])
    assert names(model, 200, 201, 3) == ["Zoë Lee", None, name_of(3)]
    assert oneshot(*command)["version"] == 2
    assert oneshot("people", "list", model, "zoë l")["people"] == [
        {
            "person_id": added["person_id"],
            "name": "Zoë Lee",
            "photos": 1,
            "low_shot": True,
            "wikidata": "Q42",
            "source": "a press kit",
            "aliases": [],
        }
    ]
    stored = Model.open(Location.of(model))
    weights = stored.manifest.chunks[-1].read(stored.root).weights
    assert np.linalg.norm(weights) == pytest.approx(gallery.trained["weight_norms"]["base"])
    assert stored.manifest.chunks[:-1] == Model.open(stored.root, 1).manifest.chunks


def test_adding_someone_gives_the_rows_that_training_does(model, gallery, tmp_path):
    trained = Model.open(Location.of(model))
    row = trained.people()["name"].to_pylist().index(name_of(BASE + 1)) - trained.manifest.chunks[-1].first
    twin = oneshot(
        "people",
        "add",
        model,
        gallery.root / "photos" / name_of(BASE + 1),
        "--name",
        "Twin",
        "--different-person",
    )
    assert [alike["like"] for alike in twin["look_alikes"]] == [
        oneshot("people", "list", model, name_of(BASE + 1))["people"][0]["person_id"]
    ]
    expected, found = (
        version.manifest.chunks[-1].read(version.root) for version in (trained, Model.open(trained.root))
    )
    np.testing.assert_allclose(found.tuple_vectors[0].astype(int), expected.tuple_vectors[row], atol=1)
    np.testing.assert_allclose(found.centres[0], expected.centres[row], atol=1e-3)
    # Its twin is an impostor.
    assert found.offsets[0] == pytest.approx(expected.offsets[row] + 0.01, abs=0.005)


def test_known_people_gain_photos_and_namesakes_stay_apart(model, tmp_path):
    before = FaceModel(model).identify(pattern(BASE + 1, 77))[0]
    more = oneshot(
        "people",
        "add",
        model,
        *(photo(tmp_path, BASE + 1, number) for number in range(5, 9)),
        "--name",
        before.person,
    )
    after = FaceModel(model).identify(pattern(BASE + 1, 77))[0]
    assert (more["known_people"], after.person_id) == (
        1,
        before.person_id,
    ) and after.ntuple_score > before.ntuple_score

    command = "people", "add", model, photo(tmp_path, 200), "--name", before.person, "--new"
    namesake = oneshot(*command)["person_id"]
    assert (
        oneshot(*command)["photos"] == 0
        and FaceModel(model).identify(pattern(200, 77))[0].person_id == namesake
    )
    assert f"give one of their ids: {before.person_id}, {namesake}" in refused(
        "people", "rename", model, before.person, "X"
    )
    assert "give one of their ids" in refused(
        "people", "add", model, photo(tmp_path, 201), "--name", before.person
    )
    oneshot("people", "rename", model, namesake, "Someone else")
    assert names(model, BASE + 1, 200) == [before.person, "Someone else"]


def test_a_folder_or_csv_of_many_and_bad_photos(model, tmp_path):
    for person in range(200, 240):
        save_pattern(tmp_path / f"many/new {person}/a.png", person, 0)
    (tmp_path / "many/new 200/empty.jpg").touch()
    added = oneshot("people", "add", model, tmp_path / "many")
    assert (added["new_people"], added["skipped"]) == (40, 1)
    lines = [f"{photo(tmp_path, person).name};Ann;Q{person}" for person in (300, 301)]
    lines += [f"{photo(tmp_path, 302, 0).name};Bob;", f"{photo(tmp_path, 302, 1).name};Bob;Q9"]
    (tmp_path / "list.csv").write_text("\n".join(["Our staff", "Path;Person;Wikidata ID", *lines]))
    assert oneshot("people", "add", model, tmp_path / "list.csv")["new_people"] == 3
    (tmp_path / "list.csv").write_text("\n".join(["path;person;wikidata", *lines, "x.png;Ann"]))
    assert "line 6: several people are called 'Ann'" in refused("people", "add", model, tmp_path / "list.csv")
    assert names(model, 200, 239, 300, 301, 400) == ["new 200", "new 239", "Ann", "Ann", None]
    assert "empty.jpg: the file has no bytes" in refused(
        "people", "add", model, tmp_path / "many/new 200", "--name", "X"
    )
    assert "with --name" in refused("people", "add", model, photo(tmp_path, 1))
    assert len(oneshot("model", "list", model)["versions"]) == 3


def files_in(folder):
    return sorted(file for file in folder.rglob("*") if file.is_file())


def test_a_group_photo_is_refused_until_a_face_is_picked(real, assets, tmp_path):
    model, group = shutil.copytree(real.model, tmp_path / "model"), tmp_path / "group.png"
    people = "Colin_Powell", "Tony_Blair", "Hugo_Chavez"
    portraits = [Image.open(real.photo(name)).crop((40, 0, 210, 250)) for name in people]
    Image.fromarray(np.hstack(portraits)).save(group)
    command = "people", "add", model, group, "--name", "Colin"
    message = refused(*command)
    assert "group.png: none of 3 faces dominates: face 1 at left" in message and "--face NUMBER" in message
    assert "it has no face 4, only face 1" in refused(*command, "--face", 4)
    assert "a number picks a face in one photo" in refused(*command, real.photo(people[0]), "--face", 1)
    opened = FaceModel(model)
    with pytest.raises(OneShotError, match="face 3 at left"):
        opened.add(group, name="Hugo")

    assert oneshot(*command, "--face", 1)["version"] == 2
    opened.add(group, name="Hugo", face=3)
    faces = sorted(opened.identify(group))
    assert [face.person for face in faces] == ["Colin", None, "Hugo"]


def test_a_look_alike_is_refused_before_anything_is_written(model, tmp_path):
    before, of_person_5 = files_in(model), photo(tmp_path, 5, 9)
    others = [photo(tmp_path, 200, number) for number in range(4)]
    for photos, name in (
        ([of_person_5], "New"),
        ([of_person_5], name_of(6)),
        ([*others, of_person_5], "New"),
    ):
        assert f"looks like {name_of(5)}" in refused("people", "add", model, *photos, "--name", name)
    with pytest.raises(OneShotError, match="looks like"):
        FaceModel(model).add(of_person_5, name=name_of(5), new=True)
    assert files_in(model) == before
    twin = oneshot("people", "add", model, of_person_5, "--name", "Twin", "--different-person")
    assert (twin["version"], len(twin["look_alikes"])) == (2, 1)


def test_look_alikes_among_many_newcomers_are_skipped(model, tmp_path):
    for number, (name, person) in enumerate({"Ann": 200, "Anne": 200, "Bob": 201, "Cy": 5}.items()):
        photo(tmp_path / "many" / name, person, 10 + number)
    added = oneshot("people", "add", model, tmp_path / "many")
    assert (added["new_people"], added["skipped"]) == (1, 3)
    assert names(model, 200, 201, 5) == [None, "Bob", name_of(5)]


@pytest.mark.parametrize("shards_are_gone", [False, True])
def test_adding_the_training_folder_enrols_only_its_new_photos(shards_are_gone, model, gallery, tmp_path):
    folder = shutil.copytree(gallery.root / "photos", tmp_path / "people")
    if shards_are_gone:
        shutil.rmtree(tmp_path / "shards")
    before = files_in(model)
    assert oneshot("people", "add", model, folder)["version"] == 1 and files_in(model) == before

    FaceModel(model).rename(name_of(3), "Renamed")
    FaceModel(model).merge(name_of(6), name_of(7))
    again = oneshot("people", "add", model, folder)
    assert (again["version"], again["skipped"]) == (3, 0)

    for person in (3, 3, 4, BASE + 1):
        photo(folder / name_of(person), person, 20 + len(files_in(folder)))
    grown = oneshot("people", "add", model, folder)
    assert (grown["photos"], grown["known_people"], grown["new_people"]) == (4, 3, 0)
    assert oneshot("people", "add", model, folder)["version"] == grown["version"]


def test_any_single_training_photo_is_passed_over(model, gallery):
    for file in (gallery.root / "photos" / name_of(4)).iterdir():
        assert oneshot("people", "add", model, file, "--name", name_of(4))["version"] == 1


def test_changes_made_at_once_are_all_kept(model, anywhere, tmp_path):
    upload(model, anywhere)
    with ThreadPoolExecutor(4) as pool:
        changes = [
            pool.submit(FaceModel(anywhere.url).add, photo(tmp_path, number), name=str(number))
            for number in (200, 201, 202)
        ]
        changes.append(pool.submit(FaceModel(anywhere.url).rename, name_of(3), "Renamed"))
    assert sorted(change.result()["version"] for change in changes) == [2, 3, 4, 5]
    assert names(anywhere.url, 200, 201, 202, 3) == ["200", "201", "202", "Renamed"]


def test_a_rename_or_merge_reaches_the_results_with_no_run(model, tmp_path):
    opened, results = Model.open(Location.of(model)), tmp_path / "results"
    night(results, opened, {"a": [(4, 0.99)], "b": [(5, 0.99)]})
    opened.record_use("results", Location.of(results))
    kept, gone = opened.person(4), opened.person(5)
    oneshot("people", "rename", model, kept["name"], "Renamed")
    assert [row["person"] for row in exported(results, tmp_path)] == ["Renamed", gone["name"]]
    oneshot("people", "merge", model, gone["name"], "Renamed")
    assert [(row["person"], row["person_id"]) for row in exported(results, tmp_path)] == [
        ("Renamed", kept["person_id"])
    ] * 2


def test_what_was_done_by_hand_is_carried_into_the_next_training(model, gallery, tmp_path):
    opened = FaceModel(model)
    opened.add(photo(tmp_path, 200), name="By hand", wikidata="Q1")
    opened.add(photo(tmp_path, 5, 9), name="Twice", different_person=True)
    opened.merge("Twice", name_of(5))
    opened.merge(name_of(6), name_of(7))
    opened.rename(name_of(8), "Renamed")
    before = sorted(opened.people(), key=str)
    for seed in (1, 2):
        trained = oneshot(
            "train",
            *gallery.training,
            "--out",
            model,
            *sets(seed=seed, embedder="pixels", phase_two__imprint=True),
        )
        assert sorted(FaceModel(model).people(), key=str) == before and trained["people"] == 31
    assert [FaceModel(model).identify(pattern(number, 77))[0].candidate for number in (200, 5, 6, 7, 8)] == [
        "By hand",
        name_of(5),
        name_of(7),
        name_of(7),
        "Renamed",
    ]
    assert oneshot("evaluate", model, gallery.shards)["strangers"] == 0


def test_versions_can_be_compared_and_gone_back_to(model, tmp_path):
    for person in (3, 200, 201):
        photo(tmp_path / "corpus", person, 50)
    oneshot("people", "add", model, photo(tmp_path, 200), "--name", "New")
    changes = oneshot("model", "diff", model, tmp_path / "corpus")["changes"]
    assert [(change["path"][-10:], change["before"], change["after"]) for change in changes] == [
        ("200-50.png", None, "New")
    ]
    assert oneshot("model", "rollback", model).items() >= {"version": 3, "restored": 1}.items()
    assert (
        names(model, 200, 3) == [None, name_of(3)]
        and FaceModel(model, 2).identify(pattern(200, 77))[0].person
    )
    listed = oneshot("model", "list", model)["versions"]
    assert [(version["people"], version["change"].split()[0]) for version in listed] == [
        (31, "train"),
        (32, "add"),
        (31, "rollback"),
    ]
    assert "has no version 9" in refused("model", "rollback", model, 9)


def test_the_exported_embedder_takes_insightfaces_pixels(real, assets, tmp_path):
    oneshot("model", "export", real.model, "--out", tmp_path / "embedder.onnx")
    crop = cv2.resize(cv2.imread(str(real.photo(real.people[0]))), (112, 112))
    (network := cv2.dnn.readNetFromONNX(str(tmp_path / "embedder.onnx"))).setInput(
        cv2.dnn.blobFromImage(crop, 1 / 127.5, mean=(127.5,) * 3, swapRB=True)
    )
    expected = cv2.FaceRecognizerSF.create(str(assets / "models/sface.onnx"), "").feature(crop)
    np.testing.assert_allclose(network.forward(), expected, atol=1e-3)


def test_the_api_starts_no_ray_and_listing_needs_no_torch(model, tmp_path):
    script = f"""
import sys
from oneshot_dist.commands.people import editing
assert not {{"torch", "cv2"}} & set(sys.modules)
from oneshot_dist.api import FaceModel
model = FaceModel({str(model)!r})
model.add({str(photo(tmp_path, 200))!r}, name="New")
assert model.identify({str(photo(tmp_path, 200, 1))!r})[0].person == "New" and "ray" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_audit_finds_a_wrong_label_and_one_person_under_two_names(gallery, tmp_path):
    photos = shutil.copytree(gallery.root / "photos", tmp_path / "photos")
    wrong = save_pattern(photos / name_of(3) / "wrong.png", 4, 20)
    save_pattern(photos / "Alias/a.png", 9, 20)
    oneshot("ingest", photos, "--out", tmp_path / "shards", "--detector", "none", "--size", SIZE)
    oneshot("train", tmp_path / "shards", *gallery.training[1:], "--out", tmp_path / "model")
    twins, label = oneshot("review", "audit", tmp_path / "model")["findings"]
    assert (twins["finding"], {twins["person"], twins["other"]}) == ("two_names", {"Alias", name_of(9)})
    assert (label["finding"], label["path"], label["other"]) == ("wrong_label", str(wrong), name_of(4))
