"""Drills that kill whole commands and machines."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.commands import command_line, exported, oneshot, oneshot_process, sets
from tests.support.servers import eventually

pytestmark = pytest.mark.acceptance

SETTINGS = sets(
    device="cpu",
    network__architecture="resnet18",
    network__width=8,
    phase_one__steps=400,
    phase_one__batch_size=32,
    checkpoint__steps=25,
)


def is_gone(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_a_killed_driver_leaves_no_process_and_resumes_from_s3_on_one_worker(gallery, bucket):
    training = ["train", gallery.shards, "--out", bucket / "model", *SETTINGS]
    with psutil.Popen(command_line(*training, "--workers", 2)) as driver:
        eventually(lambda: list((bucket / "model/checkpoints/phase_one/commits").files()), 300)
        family = driver.children(recursive=True)
        driver.kill()
    eventually(lambda: all(map(is_gone, family)), 120)
    resumed = oneshot_process(*training, "--workers", 1)["phase_one"]
    assert 25 <= resumed["resumed_at_step"] < resumed["steps"] == 400
    assert oneshot_process("evaluate", bucket / "model", gallery.shards)["mlr"]["base"]["top1"] == 1


def test_ctrl_c_is_not_a_success_and_leaves_no_process(gallery, tmp_path):
    command = command_line("train", gallery.shards, "--out", tmp_path, *SETTINGS)
    with psutil.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as driver:
        eventually(lambda: list(tmp_path.glob("checkpoints/phase_one/commits/*.json")), 300)
        family = driver.children(recursive=True)
        driver.send_signal(signal.SIGINT)
        assert driver.wait(120) == 130
    eventually(lambda: all(map(is_gone, family)), 120)
    assert not (tmp_path / "commits").exists()


def test_an_elastic_training_survives_the_loss_of_a_node(gallery, tmp_path):
    drill = [sys.executable, "-m", "tests.acceptance.elastic_drill", gallery.shards, tmp_path]
    subprocess.run([*drill, *SETTINGS, *sets(max_workers=2)], check=True)
    found = json.loads((tmp_path / "drill.json").read_text())
    assert (found["workers_before"], found["workers"], found["steps"]) == (2, 1, 400)
    assert found["resumed_at_step"] >= 25


def test_tagging_ends_in_the_same_rows_after_the_loss_of_a_node(gallery, tmp_path):
    corpus, results = gallery.root / "photos", tmp_path / "results"
    drill = [sys.executable, "-m", "tests.acceptance.lost_node_drill", gallery.model, corpus, results]
    assert "A worker died" in subprocess.run(drill, check=True, stderr=subprocess.PIPE, text=True).stderr
    assert json.loads((results / "drill.json").read_text())["scored"] == 141
    oneshot("tag", gallery.model, corpus, "--out", tmp_path / "undisturbed")
    assert exported(results, tmp_path) == exported(tmp_path / "undisturbed", tmp_path)
