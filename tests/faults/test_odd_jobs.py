"""Jobs that are empty, tiny, or run twice at once."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from subprocess import run

import pytest

from oneshot_dist.files.storage import Location
from oneshot_dist.formats import lease
from tests.support.commands import command_line, exported, oneshot, refused, sets
from tests.support.patterns import SIZE, save_pattern

CROPS = "--detector", "none", "--size", SIZE


def test_an_empty_folder_is_named_by_every_command(gallery, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    model, out = gallery.model, ("--out", tmp_path / "out.csv")
    for command in (
        ("ingest", empty, *out),
        ("train", empty, *out),
        ("evaluate", model, empty),
        ("calibrate", model, empty),
        ("verify", model, empty),
        ("tag", empty, gallery.root / "photos", *out),
        ("export", empty, *out),
        ("people", "add", model, empty),
        ("people", "add", model, empty, "--name", "A"),
        ("people", "list", empty),
        ("people", "erase", empty, "A", "--yes"),
        ("model", "diff", model, empty, "--from", 1),
        ("model", "rollback", empty),
        ("review", "page", model, empty, *out),
        ("review", "audit", model, empty),
        ("reproduce", "n-tuple", empty),
        ("run", empty),
        ("tag", model, empty, *out),
    ):
        assert refused(*command).startswith(f"{empty}: "), command
    assert not list(empty.iterdir())


@pytest.mark.parametrize("workers", [1, pytest.param(3, marks=pytest.mark.acceptance)])
def test_one_photo_of_one_person_goes_through_every_command(gallery, workers, tmp_path):
    photos, shards, model, results = (tmp_path / name for name in ("photos", "shards", "model", "results"))
    save_pattern(photos / "Only/0.png", 0, 0)
    oneshot("ingest", photos, "--out", shards, *CROPS)
    assert "at least 2 people" in refused("train", shards, "--out", model)
    trained = oneshot("train", shards, "--out", model, *gallery.training[1:], "--workers", workers)
    assert trained["people"] == 1 and trained["threshold"] is None
    report = oneshot("evaluate", model, shards, "--report", tmp_path / "report.html", *sets(scorers=workers))
    assert report["mlr"]["low_shot"]["top1"] == 1
    oneshot("tag", model, photos, "--out", results, *sets(workers=4))
    assert [(row["candidate"], row["person"]) for row in exported(results, tmp_path)] == [("Only", None)]
    assert oneshot("review", "page", model, results, "--out", tmp_path / "page.html")["faces"] == 0
    assert oneshot("review", "audit", model) == {"findings": []}
    oneshot("people", "erase", model, "Only", "--yes")
    assert "everyone in it has been erased" in refused("tag", model, photos, "--out", results)
    for command in (("evaluate", model, shards), ("train", shards, "--out", model, *gallery.training[1:])):
        assert str(tmp_path) in refused(*command)
    oneshot("people", "add", model, save_pattern(tmp_path / "next.png", 1, 0), "--name", "Next")
    assert [each["name"] for each in oneshot("people", "list", model)["people"]] == ["Next"]


@pytest.mark.parametrize("name", ["ingest", "packed", "train", "export"])
def test_the_same_command_twice_at_once(desk, gallery, name, tmp_path):
    for tar in gallery.shards.glob("*.tar"):
        shutil.copy(tar, tmp_path)
    packed = "ingest", tmp_path / "shard-{000000..000002}.tar", "--out", desk.out, "--size", SIZE
    command = desk.commands.get(name, packed)
    with ThreadPoolExecutor() as pool:
        ended = list(
            pool.map(lambda _: run(command_line(*command), capture_output=True, text=True), range(2))
        )
    assert any(each.returncode == 0 for each in ended), ended
    assert all("error: " in each.stderr and "another" in each.stderr for each in ended if each.returncode), (
        ended
    )
    if name == "train":
        assert oneshot("evaluate", desk.out, gallery.shards)["mlr"]["base"]["top1"] == 1
    elif name == "export":
        assert len(desk.out.read_text().splitlines()) == 3
    else:
        assert (
            oneshot("train", desk.out, "--out", tmp_path / "trained", *gallery.training[1:])["people"] == 31
        )


def test_an_export_whose_name_tells_no_format_is_refused(desk):
    assert "add --format" in refused("export", desk.results, "--out", desk.out.with_suffix(".xlsx"))


def test_a_training_keeps_another_out_until_it_ends(desk, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 3)
    with lease.claimed(Location.of(desk.out / "training"), "busy"):
        assert "another training is writing here" in refused(*desk.commands["train"])
        assert [each.name for each in desk.out.iterdir()] == ["training"]
    assert oneshot(*desk.commands["train"])["version"] == 1
    assert not list(Location.of(desk.out / "training").files())
