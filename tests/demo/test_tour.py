import json

from PIL import Image

from tests.support.commands import oneshot, read_csv, refused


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
    assert (
        again["version"] == 2 and again["phase_one"] == summary["train"]["phase_one"]
    )  # its backbone was kept


def _spec(folder):
    (folder / "train.yaml").write_text(
        json.dumps(json.loads((folder / "model/commits/00000001.json").read_text())["spec"])
    )
    return folder / "train.yaml"


def test_the_demo_does_not_write_among_other_files(tmp_path):
    (tmp_path / "tags.csv").write_text("mine")
    assert "already holds other files" in refused("demo", "--out", tmp_path)
