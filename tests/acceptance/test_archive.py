"""Tagging and the gallery at an archive's size."""

import contextlib
import json
import os
import shutil
import subprocess
import time

import numpy as np
import psutil
import pytest
from PIL import Image

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.tools.bench.large_model import with_random_people
from tests.support.commands import command_line, measured, oneshot, sets, show
from tests.support.patterns import save_pattern, turned_embedder
from tests.support.results import night

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]


def test_results_after_a_thousand_nights(gallery, tmp_path):
    model = Model.open(Location.of(gallery.model))
    for number in range(1000):
        night(tmp_path / "results", model, {f"{number}/{each}.jpg": [(3, 0.9)] for each in range(100)})
    night(tmp_path / "at-once", model, {f"{number}.jpg": [(3, 0.9)] for number in range(100_000)})
    for name in ("results", "at-once"):
        summary = measured("export", tmp_path / name, "--out", tmp_path / "tags.csv")
        show(name, summary | {"parts": len(list(tmp_path.glob(f"{name}/parts/*.detections.*")))})
        assert summary["rows"] == 100_000


def test_memory_is_flat_with_none_to_two_hundred_faces_a_photo(real, tmp_path):
    (tmp_path / "corpus").mkdir()
    tiles = [Image.open(real.photo(name)).crop((45, 45, 205, 205)).resize((64, 64)) for name in real.people]
    for faces in (0, 1, 2, 5, 20, 200):
        photo = Image.new("RGB", (1280, 640), "grey")
        for face in range(faces):
            photo.paste(tiles[face % 20], (face % 20 * 64, face // 20 * 64))
        photo.save(tmp_path / f"{faces}.jpg", quality=92)
    chosen = np.random.default_rng(0).choice(
        [0, 1, 2, 5, 20, 200], 1500, p=[0.4, 0.25, 0.2, 0.09, 0.04, 0.02]
    )
    for number, faces in enumerate(chosen):
        os.link(tmp_path / f"{faces}.jpg", tmp_path / f"corpus/{number}.jpg")
    tag = command_line(
        "tag",
        real.model,
        tmp_path / "corpus",
        "--out",
        tmp_path / "results",
        *sets(commit_seconds=5),
        "--json",
    )
    used = []
    with psutil.Popen(tag, stdout=subprocess.PIPE) as command:
        while command.poll() is None:
            with contextlib.suppress(psutil.Error):
                used.append(
                    sum(each.memory_full_info().pss for each in [command, *command.children(recursive=True)])
                    / 2**30
                )
            time.sleep(2)
        summary = json.loads(command.stdout.read())
    peaks = [round(max(quarter), 2) for quarter in np.array_split(used, 4)]
    show("faces", summary | {"peak_gib_by_quarter": peaks})
    assert summary["faces"] > 0.95 * chosen.sum() and peaks[3] < 1.1 * peaks[1]


def test_adding_one_person_to_a_million_writes_little(gallery, tmp_path):
    (tmp_path / "wide.onnx").write_bytes(turned_embedder(512))
    oneshot("train", gallery.shards, "--out", tmp_path / "small", "--embedder", tmp_path / "wide.onnx")
    model = with_random_people(
        Model.open(Location.of(tmp_path / "small")), Location.of(tmp_path / "model"), 1_000_000
    )
    before = {file.url for file in model.root.files()}
    summary = measured(
        "people", "add", model.root, save_pattern(tmp_path / "new.png", 200, 0), "--name", "New"
    )
    written = sum(file.size for file in model.root.files() if file.url not in before)
    show("add", summary | {"dims": model.manifest.dims, "written_bytes": written})
    show("list", {"seconds": measured("people", "list", model.root, "New")["seconds"]})
    assert summary["new_people"] == 1 and written < 1 << 20
    shutil.rmtree(tmp_path / "model")
