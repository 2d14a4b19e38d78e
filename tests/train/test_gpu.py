"""Tests whole training commands on a GPU."""

import psutil
import pytest
import torch

from tests.support.commands import command_line, oneshot_process, sets
from tests.support.servers import eventually

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SMALL = sets(device="cuda", network__width=16, phase_one__batch_size=16, phase_two__batch_size=32)


def assert_learned(model, shards):
    on_gpu, on_cpu = (
        oneshot_process("evaluate", model, shards, *sets(device=device)) for device in ("cuda", "cpu")
    )
    for classifier in ("mlr", "ntuple"):
        assert on_gpu[classifier]["base"]["top1"] == on_cpu[classifier]["base"]["top1"] == 1


def test_a_compiled_training_resumes_after_its_driver_is_killed(gallery, tmp_path):
    settings = sets(network__architecture="resnet18", phase_one__steps=600, checkpoint__steps=50)
    training = ["train", gallery.shards, "--out", tmp_path, *SMALL, *settings]
    with psutil.Popen(command_line(*training)) as driver:
        eventually(lambda: list(tmp_path.glob("checkpoints/phase_one/commits/*.json")), 600)
        driver.kill()
    assert oneshot_process(*training)["phase_one"]["resumed_at_step"] >= 50
    assert_learned(tmp_path, gallery.shards)


def test_every_option_at_once(gallery, tmp_path):
    options = sets(
        network__architecture="iresnet18",
        phase_one__compile=False,
        phase_one__steps=100,
        phase_one__margin="arcface",
        phase_one__margin_scale=16,
        phase_one__accumulation=2,
        phase_one__sample_rate=0.5,
        phase_one__bf16_momentum=True,
        phase_one__zero_stage=3,
        phase_two__update_features=True,
        phase_two__steps=30,
        checkpoint__steps=20,
    )
    oneshot_process("train", gallery.shards, "--out", tmp_path, *SMALL, *options)
    assert_learned(tmp_path, gallery.shards)
