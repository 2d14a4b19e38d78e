import shutil

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from oneshot_dist.api import FaceModel, OneShotError
from oneshot_dist.files.names import name_key, name_keys
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.groups import save_groups
from oneshot_dist.formats.results.snapshot import Results
from tests.faces.test_video import clip
from tests.learn.test_learn import PERSON, save_changed
from tests.people.test_erase import found_in
from tests.people.test_people import names, photo
from tests.support.commands import exported, oneshot, refused, sets
from tests.support.fixtures import BASE, labelled_shards, name_of
from tests.support.patterns import SIZE


def centre_of(model, name):
    opened = Model.open(Location.of(model))
    return opened.centres(opened.classes_of(pa.array([name]), "name").to_numpy())[0]


def retrain(model, gallery, shards):
    oneshot("train", shards, *gallery.training[1:3], "--out", model, *sets(phase_two__imprint=True))


def test_a_removed_training_photo_leaves_the_class_as_if_it_had_never_been_there(gallery, tmp_path):
    people = [(person, f"p{person}") for person in range(5)]
    model, clean = tmp_path / "model", tmp_path / "clean"
    retrain(clean, gallery, labelled_shards(tmp_path / "right", people))
    retrain(model, gallery, labelled_shards(tmp_path / "wrong", [*people, (40, "p1")]))
    right, wrong = oneshot("people", "photos", model, "p1")["photos"]
    assert (wrong["origin"], wrong["source"]) == ("trained", str(tmp_path / "wrong/5.png"))
    assert centre_of(model, "p1") @ centre_of(clean, "p1") < 0.9
    assert oneshot("people", "remove", model, "p1", "--photo", wrong["photo_id"])["photos_left"] == 1
    np.testing.assert_allclose(centre_of(model, "p1"), centre_of(clean, "p1"), atol=1e-3)
    assert "is the only photo of p1" in refused("people", "remove", model, "p1", "--photo", right["photo_id"])
    assert "p1 has no photo 'x'" in refused("people", "remove", model, "p1", "--photo", "x")

    # At another size its crop has another id, and it is known by its path.
    larger = "--out", tmp_path / "larger", "--detector", "none", "--size", 2 * SIZE
    oneshot("ingest", tmp_path / "wrong/labels.csv", *larger)
    oneshot("train", larger[1], "--embedder", "pixels", "--out", model, *sets(phase_two__imprint=True))
    assert [photo["source"] for photo in FaceModel(model).photos("p1")] == [right["source"]]


def test_an_added_photo_can_be_removed_with_the_shards_gone(gallery, tmp_path):
    model, shards = tmp_path / "model", labelled_shards(tmp_path, [(n, f"p{n}") for n in range(5)])
    retrain(model, gallery, shards)
    shutil.rmtree(shards)
    before, opened = centre_of(model, "p1"), FaceModel(model)
    opened.add(photo(tmp_path, 40), name="p1")
    (added,) = opened.photos("p1")
    assert opened.remove("p1", added["photo_id"])["photos_left"] == 1
    np.testing.assert_allclose(centre_of(model, "p1"), before, atol=1e-3)
    assert "are gone or have changed" in refused("people", "remove", model, "p1", "--photo", "x")


def test_a_removed_person_stays_out_of_trainings_until_rolled_back_or_added(model, gallery, tmp_path):
    removed = oneshot("people", "remove", model, name_of(4))
    before = gallery.trained["threshold"]
    assert removed["threshold_change"].startswith(f"from {before:.4f} to {removed['threshold']:.4f}, because")
    assert f"from {BASE + 10} to {BASE + 9}" in removed["threshold_change"]
    retrain(model, gallery, tmp_path / "shards")
    assert names(model, 4, 5) == [None, name_of(5)] and not (model / "tombstones").exists()
    assert (
        oneshot("people", "add", model, gallery.root / "photos" / name_of(4), "--name", name_of(4))["photos"]
        == 6
    )
    assert names(model, 4) == [name_of(4)]
    oneshot("model", "rollback", model, 1)
    assert FaceModel(model).people(name_of(4))[0]["person_id"] == removed["person_id"]


def test_faces_from_the_archive_are_enrolled_and_their_confirmations_outlast_a_removal(
    model, gallery, tmp_path
):
    for person, number in ((200, 0), (200, 1), (200, 2), (5, 40)):
        photo(tmp_path / "archive", person, number)
    results = tmp_path / "results"

    def tagged():
        oneshot("tag", model, tmp_path / "archive", "--out", results)
        return sorted(exported(results, tmp_path), key=lambda row: row["path"])

    ids = [row["face_id"] for row in tagged()]
    command = "people", "add", model, "--results", results, "--name", "Ada", "--face"
    assert f"looks like {name_of(5)}" in refused(*command, ids[3])
    assert "has no face 'x'" in refused(*command, ids[0], "x")
    assert "separate copy" in refused(*command[:2], gallery.model, *command[3:], ids[0])
    assert oneshot(*command, *ids[:2]).items() >= {"version": 2, "photos": 2, "confirmed": 2}.items()
    assert FaceModel(model).add_faces(results, ids[0], name="ada")["version"] == 2
    assert [(row["person"], row["decision"]) for row in tagged()[:3]] == [
        ("Ada", decision) for decision in ("confirmed", "confirmed", "named")
    ]
    oneshot("people", "remove", model, "Ada")
    assert [row["person"] for row in tagged()] == ["Ada", "Ada", None, name_of(5)]
    photo(tmp_path, 201).replace(tmp_path / "archive/200-2.png")
    assert "200-2.png" in (message := refused(*command, ids[2])) and "has changed" in message


def test_a_group_gives_ten_usable_faces_and_no_decisions(model, tmp_path):
    for number in range(14):
        photo(tmp_path / "archive", 200, number)
    results = tmp_path / "results"
    oneshot("tag", model, tmp_path / "archive", "--out", results)
    rows = exported(results, tmp_path)
    faces = [{"group": "g", "face_id": row["face_id"], "is_duplicate": False} for row in rows]
    save_groups(Results.open(Location.of(results)), pa.Table.from_pylist(faces))
    Location(rows[0]["path"]).delete()
    added = oneshot("people", "add", model, "--results", results, "--group", "g", "--name", "Ada")
    assert [photo["source"].split(" (face")[0] for photo in FaceModel(model).photos("Ada")] == [
        row["path"] for row in rows[1:11]
    ]
    assert (added["photos"], names(model, 200)) == (10, ["Ada"])
    assert not len(Results.open(Location.of(results)).decisions())


def test_a_face_in_a_video_can_be_enrolled(real, tmp_path):
    model, results = shutil.copytree(real.model, tmp_path / "model"), tmp_path / "results"
    (tmp_path / "archive").mkdir()
    clip(tmp_path / "archive/a.mp4", Image.open(real.photo("Colin_Powell")))
    oneshot("tag", model, tmp_path / "archive", "--out", results)
    (row,) = exported(results, tmp_path)
    opened = FaceModel(model)
    assert opened.add_faces(results, row["face_id"], name="Colin")["confirmed"] == 1
    assert [face.person for face in opened.identify(real.photo("Colin_Powell"))] == ["Colin"]


def test_removing_a_photo_drops_the_views_that_no_human_confirmed(model, tmp_path):
    archive, results = tmp_path / "archive", tmp_path / "results"
    for number in range(4):
        save_changed(archive / f"{number}.png", 45, number)
    oneshot("tag", model, archive, "--out", results)
    confirmed = exported(results, tmp_path)[0]["face_id"]
    (tmp_path / "decisions.csv").write_text(f"face_id,decision,person\n{confirmed},yes,{name_of(PERSON)}\n")
    oneshot("review", "import", model, results, tmp_path / "decisions.csv")
    opened = FaceModel(model)
    opened.add(photo(tmp_path, PERSON, 9), name=name_of(PERSON))
    oneshot("learn", model, results)
    assert len(Model.open(Location.of(model)).views()) > 1
    opened.remove(name_of(PERSON), opened.photos(name_of(PERSON))[-1]["photo_id"])
    assert Model.open(Location.of(model)).views()["face_id"].to_pylist() == [confirmed]


def test_a_face_that_is_too_small_to_name_is_not_enrolled(model, tmp_path):
    photo(tmp_path / "archive", 200)
    results = tmp_path / "results"
    oneshot("tag", model, tmp_path / "archive", "--out", results, *sets(min_face=SIZE + 1))
    (row,) = exported(results, tmp_path)
    with pytest.raises(OneShotError, match=r"200-0\.png.*unrecognisable"):
        FaceModel(model).add_faces(results, row["face_id"], name="Ada")


def test_the_keys_of_many_names_are_the_keys_of_each():
    typed = ["Łukasz  Ørsted", " STRAßE_İ ", "Zoe\u0308\nO\u2019Neil", "김연아", "ก้อง", "", "\u0301a\u00a0b"]
    assert name_keys(pa.chunked_array([typed[:2], [], [*typed[2:], None]])).to_pylist() == [
        *map(name_key, typed),
        "",
    ]
    assert list(map(name_key, typed[:3])) == ["lukasz orsted", "strasse i", "zoe o'neil"]


def test_the_closest_name_wins_and_a_repeated_command_never_falls_on_a_like_name(model):
    opened = FaceModel(model)
    accented = opened.rename(name_of(3), "José Núñez")["person_id"]
    assert opened.alias("JOSE NUNEZ", "Pepe", "El Niño")["person_id"] == accented
    assert [person["aliases"] for person in oneshot("people", "list", model, "nino")["people"]] == [
        ["Pepe", "El Niño"]
    ]
    plain = opened.rename(name_of(4), "Jose Nunez")["person_id"]
    assert opened.alias("Jose Nunez", "pepe")["person_id"] == plain
    for typed in ("jose nunez", "PEPE"):
        assert f"ids: {accented}, {plain}" in refused("people", "photos", model, typed)
    assert oneshot("people", "alias", model, "Pepe", "el nino", "--remove")["aliases"] == ["Pepe"]
    assert "has no alias 'x'" in refused("people", "alias", model, "Pepe", "x", "--remove")

    opened.remove("Jose Nunez")
    assert "has nobody called" in refused("people", "remove", model, "Jose Nunez")
    for _ in range(2):
        assert opened.erase("Jose Nunez")["ids"] == [plain]
    assert names(model, 3) == ["José Núñez"]


def test_a_merge_keeps_every_name_and_an_erase_takes_them_from_every_version(model):
    opened = FaceModel(model)
    opened.alias(name_of(3), "Third Person", "Three", "Shared Title")
    opened.alias(name_of(4), "Shared Title", "Four")
    opened.merge(name_of(3), name_of(4))
    (merged,) = opened.people("third")
    assert sorted(merged["aliases"]) == ["Four", "Shared Title", "Third Person", "Three", name_of(3)]
    opened.rollback()
    opened.erase("three")
    assert not found_in([model], [b"Third Person", name_of(3).encode()])
    tombstones = Tombstones.read(Location.of(model)).of_names(["third person", "Three", "Shared Title"])
    assert list(map(bool, tombstones)) == [True, False, False]
    assert "was erased" in refused("people", "alias", model, "Four", "Third Person")
