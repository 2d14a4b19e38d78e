"""Tests resuming, on one epoch of 7 steps with a checkpoint after 4 and a worker killed before the 6th."""

import shutil

import pytest
import safetensors.torch
from torch.testing import assert_close

from oneshot_dist.commands.train.distributed.launch import launch
from oneshot_dist.commands.train.planning import Inputs, make_plan
from oneshot_dist.spec.building import build_spec
from tests.support.commands import refused, sets
from tests.train.spy import KILL_STEP, read_attempts

SAVED_STEP, PHOTOS = 4, 126
SETTINGS = sets(
    device="cpu",
    network__architecture="resnet18",
    network__width=4,
    threshold__hold_out=0,
    phase_one__epochs=1,
    phase_one__batch_size=18,
    checkpoint__steps=SAVED_STEP,
)
EXACTLY = {"rtol": 0, "atol": 0}


def phase_one(gallery, out, workers, dies=False, restarts=0):
    out.mkdir(exist_ok=True)
    if dies:
        (out / "die").touch()
    values = {
        "job": "train",
        "shards": str(gallery.shards),
        "out": str(out),
        "workers": workers,
        "checkpoint.restarts": restarts,
    }
    inputs = Inputs(build_spec(values, [option.removeprefix("--set=") for option in SETTINGS]))
    backbone = launch(make_plan(inputs, inputs.shards.people()), lambda _: None, "tests.train.spy:learn")
    return safetensors.torch.load(backbone.file.read(inputs.root))


def assert_resumed_exactly(before, after):
    assert (list(before), list(after)) == (list(range(KILL_STEP + 1)), list(range(SAVED_STEP, 7)))
    assert_close(after[SAVED_STEP][0], before[SAVED_STEP][0], **EXACTLY)
    keys = [key for _, seen in (before | after).values() for key in seen]
    assert len(keys) == len(set(keys)) == PHOTOS


@pytest.fixture(scope="module")
def interrupted(gallery, tmp_path_factory):
    out = tmp_path_factory.mktemp("interrupted")
    with pytest.raises(Exception, match=r"worker died|Connection (closed|reset)"):
        phase_one(gallery, out, 2, dies=True)
    return out


@pytest.mark.acceptance
def test_a_killed_worker_is_replaced_and_the_result_is_that_of_an_undisturbed_run(gallery, tmp_path):
    disturbed = phase_one(gallery, tmp_path / "disturbed", 2, dies=True, restarts=1)
    assert_resumed_exactly(*read_attempts(tmp_path / "disturbed"))
    for name, expected in phase_one(gallery, tmp_path / "undisturbed", 2).items():
        # The ranks' BatchNorm statistics are saved as their mean, which rounds.
        assert_close(disturbed[name], expected, **({} if "running" in name else EXACTLY))
    assert not (tmp_path / "disturbed/checkpoints/phase_one").exists()


@pytest.mark.parametrize("workers", [pytest.param(3, marks=pytest.mark.acceptance), 1])
def test_two_workers_resume_on_another_number(workers, interrupted, gallery, tmp_path):
    out = shutil.copytree(interrupted, tmp_path / "model")
    phase_one(gallery, out, workers)
    assert_resumed_exactly(*read_attempts(out))


def test_a_checkpoint_of_other_settings_or_people_is_refused_unless_discarded(interrupted, gallery, tmp_path):
    out = shutil.copytree(interrupted, tmp_path / "model")
    message = refused("train", gallery.shards, "--out", out, *SETTINGS, *sets(phase_one__ccs_weight=1))
    assert "at step 4, that differs in: phase_one.ccs_weight." in message

    others = shutil.copytree(gallery.shards, tmp_path / "shards")
    manifest = (others / "shards.json").read_text()
    (others / "shards.json").write_text(manifest.replace('"fingerprint": "', '"fingerprint": "other'))
    assert "differs in: people and photos." in refused("train", others, "--out", out, *SETTINGS)

    inputs = Inputs(
        build_spec({"job": "train", "shards": str(others), "out": str(out), "checkpoint.discard": True})
    )
    assert make_plan(inputs, inputs.shards.people()).checkpoints["phase_one"].latest() == (0, None)
