"""Each command gives on a GPU what it gives on the CPU. Without a GPU, they run on the pretend device."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import av
import numpy as np
import pytest
import torch
from PIL import Image

from tests.support.commands import exported, sets
from tests.support.fixtures import labelled_shards, name_of
from tests.support.patterns import save_pairs, save_pattern
from tests.support.pretend_cuda import PretendCuda
from tests.support.run_commands import summary_of


def on_both_devices(commands_for, folder):
    """Returns the summaries from the GPU and from the CPU."""
    file = folder / "commands.json"
    file.write_text(json.dumps(commands_for("cuda"), default=str))
    pretence = [] if torch.cuda.is_available() else ["tests.support.pretend_cuda"]
    # Ray's workers install the device before they are given the driver's search path.
    from_checkout = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", *pretence, "tests.support.run_commands", file]
    subprocess.run(command, env=from_checkout, check=True)
    on_cpu = {name: summary_of(arguments) for name, arguments in commands_for("cpu").items()}
    return json.loads(file.read_text()), on_cpu


def test_the_pretend_device_keeps_cudas_rules():
    with PretendCuda():
        host, device = torch.arange(3.0), torch.arange(3.0, device="cuda")
        assert (device[1:] * 2).device.type == "cuda" and device.cpu().device.type == "cpu"
        assert (device[torch.tensor([2])] + host.sum()).cpu().numpy().tolist() == [5]
        assert torch.nn.Linear(3, 1).to("cuda")(host.to(device)).is_cuda and not host.is_cuda
        for mistake in (
            lambda: device * host,
            lambda: host[device.long()],
            lambda: torch.cat([host, device]),
        ):
            with pytest.raises(RuntimeError, match="same device"):
                mistake()
        with pytest.raises(TypeError, match="numpy"):
            np.asarray(device)


def test_evaluate_calibrate_verify_audit_and_the_api(gallery, tmp_path):
    known = [(person, name_of(person)) for person in range(31)]
    sample = labelled_shards(tmp_path / "sample", known + [(person, "") for person in range(100, 130)])
    pairs, photo = save_pairs(tmp_path / "pairs.bin"), save_pattern(tmp_path / "photo.png", 4, 77)
    for device in ("cuda", "cpu"):
        shutil.copytree(gallery.model, tmp_path / device)

    def commands_for(device):
        model, where = tmp_path / device, sets(device=device)
        return {
            "evaluate": ["evaluate", model, sample, *where],
            "identify": ["identify", model, photo, device],
            "verify": ["verify", model, pairs, *where],
            "calibrate": ["calibrate", model, sample, "--precision=0.9", *where],
            "audit": ["review", "audit", model, sample],
        }

    on_gpu, on_cpu = on_both_devices(commands_for, tmp_path)
    for classifier in ("mlr", "softmax", "ntuple", "knn", "hybrid"):
        assert on_gpu["evaluate"][classifier]["base"] == on_cpu["evaluate"][classifier]["base"]
    assert on_gpu["evaluate"]["naming"] == on_cpu["evaluate"]["naming"]
    assert on_gpu["identify"] == [pytest.approx(on_cpu["identify"][0], abs=0.01)]
    assert on_gpu["identify"][0]["person"] == name_of(4)
    assert on_gpu["verify"]["accuracy"] == on_cpu["verify"]["accuracy"] > 0.9
    assert on_gpu["calibrate"]["threshold"] == pytest.approx(on_cpu["calibrate"]["threshold"], abs=0.01)
    assert on_gpu["audit"] == on_cpu["audit"]


def save_video(file, photos):
    """Each photo is shown for a second."""
    with av.open(file, "w") as video:
        stream = video.add_stream("mpeg4", rate=2, width=250, height=250, options={"b": "2M"})
        for photo in np.repeat(photos, 2):
            video.mux(stream.encode(av.VideoFrame.from_image(Image.open(photo))))
        video.mux(stream.encode())


def test_tag_with_photos_video_and_back_fill(real, tmp_path):
    (corpus := tmp_path / "corpus").mkdir()
    first, second, third = (real.photo(name) for name in real.people[:3])
    shutil.copy(first, corpus / "photo.jpg")
    Image.open(second).resize((700, 600)).save(corpus / "larger.png")
    (corpus / "cut.jpg").write_bytes(third.read_bytes()[:3000])
    save_video(corpus / "clip.mp4", [first, third])
    newcomer = next(folder for folder in sorted(first.parents[1].iterdir()) if folder.name not in real.people)
    shutil.copy(portrait := min(newcomer.iterdir()), corpus / "newcomer.jpg")
    for device in ("cuda", "cpu"):
        shutil.copytree(real.model, tmp_path / device / "model")

    def commands_for(device):
        model, results = tmp_path / device / "model", tmp_path / device / "results"
        tag = ["tag", model, corpus, "--out", results, *sets(device=device, workers=1)]
        return {"first": tag, "add": ["people", "add", model, portrait, "--name=Newcomer"], "second": tag}

    on_gpu, on_cpu = on_both_devices(commands_for, tmp_path)
    assert on_gpu["second"]["rescored"] == on_cpu["second"]["rescored"] > 0
    found, expected = (exported(tmp_path / device / "results", tmp_path) for device in ("cuda", "cpu"))
    assert {row["person"] for row in found} >= {*real.people[:3], "Newcomer"}
    for columns, slack in ((("path", "status", "person", "start", "end"), 0), (("score",), 0.05)):
        for row, expected_row in zip(found, expected, strict=True):
            assert [row[name] for name in columns] == pytest.approx(
                [expected_row[name] for name in columns], abs=slack
            )
