"""Whole commands on real or full-size data. Each test prints its figures."""

import csv

import numpy as np
import pytest
import safetensors.torch
import torch

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.nn.resnet import ResNet
from oneshot_dist.tools.demo.population import Population
from tests.support import commands
from tests.support.commands import oneshot_process as oneshot
from tests.support.commands import read_csv, sets, show

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]


def tag_and_export(model, corpus, folder):
    oneshot("tag", model, corpus, "--out", folder / "results")
    oneshot("export", folder / "results", "--format", "csv", "--out", folder / "tags.csv")
    return read_csv(folder / "tags.csv")


def norm_ratio(trained):
    return trained["weight_norms"]["low_shot"] / trained["weight_norms"]["base"]


def ingest_orl(assets, folder, people, base, known, size):
    """The first `base` people train on 7 photos, and the rest of the `known` on one."""
    splits = {"train": [("path", "person")], "test": [("path", "person")]}
    for place, person in enumerate(people):
        for photo in range(1, 11):
            split = "train" if photo <= (7 if place < base else place < known) else "test"
            splits[split].append((assets / f"data/orl/s{person}/{photo}.pgm", f"s{person}"))
    for split, rows in splits.items():
        with (folder / f"{split}.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)
        commands.oneshot(
            "ingest", folder / f"{split}.csv", "--out", folder / split, "--detector", "none", "--size", size
        )


def test_orl_trains_resnet34_with_ccs_then_up(assets, tmp_path):
    ingest_orl(assets, tmp_path, range(1, 41), base=30, known=40, size=64)
    training = ["train", tmp_path / "train", "--out", tmp_path / "model", "--workers", 2]
    training += sets(phase_one__epochs=50, phase_one__batch_size=64, phase_one__learning_rate=0.05)
    ratios = {}
    # From the class means the norms start equal, so UP's effect shows only from random weights.
    for start, up_weight in (("means", 1), ("random", 0), ("random", 1)):
        trained = oneshot(*training, *sets(phase_two__start=start, phase_two__up_weight=up_weight))
        measured = oneshot("evaluate", tmp_path / "model", tmp_path / "test")
        ratios[start, up_weight] = norm_ratio(trained)
        show(f"from {start}, UP {up_weight}", {"norm_ratio": norm_ratio(trained)} | measured)
        assert measured["mlr"]["base"]["top1"] >= 0.9
    assert abs(ratios["means", 1] - 1) <= 0.1
    assert abs(ratios["random", 1] - 1) <= min(0.1, abs(ratios["random", 0] - 1) / 2)


@pytest.mark.parametrize("seed", range(3))
def test_a_weak_backbone_of_our_own_keeps_the_precision(seed, assets, tmp_path):
    """There are 22 base people, 6 with one photo, and 12 strangers.

    At the default goal it is right to name almost nobody, but so would a product that cannot name at all.
    The same backbone must therefore name many people when it is given a goal that is easy to meet.
    """
    ingest_orl(assets, tmp_path, 1 + np.random.default_rng(seed).permutation(40), base=22, known=28, size=48)
    small = sets(
        network__width=16, phase_one__steps=300, phase_one__batch_size=64, phase_one__learning_rate=0.05
    )
    training = ["train", tmp_path / "train", "--out", tmp_path / "model", *small, *sets(seed=seed)]
    commands.oneshot(*training)
    measured = commands.oneshot("evaluate", tmp_path / "model", tmp_path / "test")
    show("weak", measured["naming"] | {"base_top1": measured["mlr"]["base"]["top1"]})
    assert measured["strangers"] == 120 and measured["mlr"]["base"]["top1"] > 0.8
    assert measured["naming"]["precision"] in (None, 1)

    easy_goal = sets(threshold__precision=0.1, threshold__strangers=0.1, threshold__confidence=0.5)
    commands.oneshot(*training, *easy_goal)  # phase one is reused
    lenient = commands.oneshot("evaluate", tmp_path / "model", tmp_path / "test")["naming"]
    show("weak, with an easy goal", lenient)
    # Naming every face would give a recall above 0.44, by the top-1 of the 66 base photos alone.
    assert lenient["named"] > measured["naming"]["named"] and lenient["recall"] >= 0.25


def small_embedder(folder):
    """A narrow ResNet-34, trained on the first 1,000 base people, as an ONNX file."""
    Population(base=1000, base_photos=5, one_shot=0, strangers=0, size=32).save(folder)
    oneshot("ingest", folder / "train.csv", "--out", folder / "shards", "--detector", "none", "--size", 32)
    settings = sets(
        network__width=16, phase_one__epochs=20, phase_one__batch_size=128, phase_one__ccs_weight=1
    )
    oneshot(
        "train", folder / "shards", "--out", folder / "model", "--workers", 2, *settings, *sets(device="cpu")
    )
    model, network = Model.open(Location.of(folder / "model")), ResNet(34, width=16)
    network.load_state_dict(safetensors.torch.load(model.manifest.embedder.file.read(model.root)))
    free_batch = {"input_names": ["pixels"], "dynamic_axes": {"pixels": {0: "batch"}}, "dynamo": False}
    torch.onnx.export(network.eval(), torch.zeros(2, 3, 32, 32), folder / "small.onnx", **free_batch)
    return folder / "small.onnx"


def test_the_papers_shape_on_two_cpu_workers(tmp_path):
    people = Population(base=20_000, base_photos=5, one_shot=1_000, strangers=0, size=32)
    people.save(tmp_path)
    ingested = oneshot(
        "ingest", tmp_path / "train.csv", "--out", tmp_path / "shards", "--detector", "none", "--size", 32
    )
    assert (ingested["people"], ingested["images"]) == (21_000, 101_000)

    training = ["train", tmp_path / "shards", "--out", tmp_path / "model", "--workers", 2]
    training += [
        "--embedder",
        small_embedder(tmp_path / "embedder"),
        *sets(device="cpu", phase_two__epochs=2),
    ]
    for start, up_weight in (("means", 1), ("means", 0), ("random", 1), ("random", 0)):
        trained = oneshot(*training, *sets(phase_two__start=start, phase_two__up_weight=up_weight))
        hits = {"base": [], "one-shot": []}
        for row in tag_and_export(tmp_path / "model", tmp_path / "test", tmp_path):
            name = people.name(int(row["path"].rpartition("/")[2][:6]))
            hits[name.split()[0]].append((row["candidate"] == name, row["ntuple_candidate"] == name))
        top1 = {group: np.mean(outcomes, axis=0).tolist() for group, outcomes in hits.items()}
        show(
            f"from {start}, UP {up_weight}: top-1 of MLR and n-tuple",
            top1 | {"norm_ratio": norm_ratio(trained)},
        )
        assert (len(hits["base"]), len(hits["one-shot"])) == (20_000, 3_000)
        assert start == "random" or top1["base"][0] >= 0.9
