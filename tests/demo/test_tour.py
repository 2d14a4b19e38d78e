import json

import pytest
from PIL import Image

from oneshot_dist.spec.train import PhaseOne
from oneshot_dist.tools.demo import tour
from oneshot_dist.tools.demo.population import Population
from tests.support.commands import oneshot, read_csv, refused


@pytest.mark.acceptance
def test_the_demo_trains_a_resnet_that_names_people_and_leaves_strangers_alone(tmp_path):
    summary = oneshot("demo", "--out", tmp_path)
    evaluation = summary["evaluate"]
    for classifier in ("mlr", "ntuple"):
        assert (
            evaluation[classifier]["base"]["top1"] > 0.95 and evaluation[classifier]["low_shot"]["top1"] > 0.9
        )
    assert evaluation["naming"]["precision"] >= 0.99 and evaluation["naming"]["recall"] > 0.5
    assert sum(bool(row["person"]) for row in read_csv(summary["tags"])) == summary["tag"]["named"] > 0
    assert len(Image.open(summary["contact_sheet"]).getcolors(1 << 24)) > 1000

    again = oneshot("run", _spec(tmp_path), "--set", "phase_two.steps=5")
    # Its backbone was kept.
    assert again["version"] == 2 and again["phase_one"] == summary["train"]["phase_one"]


def _spec(folder):
    (folder / "train.yaml").write_text(
        json.dumps(json.loads((folder / "model/commits/00000001.json").read_text())["spec"])
    )
    return folder / "train.yaml"


def test_the_demo_does_not_write_among_other_files(tmp_path):
    (tmp_path / "tags.csv").write_text("mine")
    assert "already holds other files" in refused("demo", "--out", tmp_path)


def test_a_smaller_demo_runs_every_stage(tmp_path, monkeypatch):
    monkeypatch.setattr(
        tour, "_PEOPLE", Population(base=60, base_photos=6, one_shot=10, strangers=10, size=32)
    )
    monkeypatch.setattr(tour, "_PHASE_ONE", PhaseOne(steps=30, batch_size=32, ccs_weight=1))
    monkeypatch.setattr(tour, "_WORKERS", 1)
    summary = oneshot("demo", "--out", tmp_path)
    assert summary["evaluate"]["mlr"]["base"]["top1"] > 0.5 and summary["export"]["rows"] == 100
    assert (tmp_path / "contact-sheet.png").stat().st_size > 10_000
