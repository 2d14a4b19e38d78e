"""Tagging and the gallery at an archive's size."""

import contextlib
import json
import os
import shutil
import subprocess
import time

import numpy as np
import onnx
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from oneshot_dist.commands.tag.result_writer import completed
from PIL import Image

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import ROWS, Bucket
from oneshot_dist.tools.bench.large_model import with_random_people
from tests.support.commands import command_line, measured, oneshot, sets, show
from tests.support.patterns import pooling_embedder, save_pattern
from tests.support.results import FACE, night

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]

KNOWN, NEW = 10_000_000, 1000


def listed(start, stop):
    numbers = pa.array(np.arange(start, stop)).cast(pa.string())
    paths = pc.binary_join_element_wise("s3://archive/photos/2019/some-event/IMG_", numbers, ".jpg", "")
    etags = pa.array(np.random.default_rng(start).bytes(16 * len(numbers)).hex(" ", 16).split())
    return pa.table({"path": paths, "size": np.arange(start, stop) + 2_000_000, "stamp": etags})


def test_ten_million_known_files_are_planned_in_a_minute_and_two_gib(gallery, tmp_path):
    model, chance = Model.open(Location.of(gallery.model)), np.random.default_rng(0)
    known = pa.concat_tables(listed(start, start + 500_000) for start in range(0, KNOWN, 500_000))
    with running(Location.of(tmp_path / "results")) as run:
        run.results.manifest.buckets = [Bucket() for _ in range(64)]
        run.adopt(model, 20)
        for bucket, files in run.results.split(known):
            count = len(files)
            face = {
                name: pa.repeat(value, count)
                for name, value in FACE.items()
                if name not in files.column_names
            }
            marks = pa.ListArray.from_arrays(np.arange(count + 1) * 10, chance.random(10 * count, np.float32))
            face |= {
                "face_id": files["stamp"],
                "content": files["stamp"],
                "landmarks": marks,
                "score": chance.random(count),
            }
            face |= {
                "gallery": pa.repeat(model.manifest.gallery, count),
                **dict(zip(files.column_names, files.columns, strict=True)),
            }
            run.results.replace(bucket, completed(pa.table(face)).select(ROWS.names))
        run.commit()
    manifest = pa.concat_tables([known, listed(KNOWN, KNOWN + NEW)]).rename_columns(["path", "size", "etag"])
    (
        pq.write_table(manifest, tmp_path / "list.parquet"),
        pyarrow.csv.write_csv(manifest, tmp_path / "list.csv"),
    )
    del known, manifest
    for name in ("list.parquet", "list.csv"):
        summary = measured(
            "tag", gallery.model, tmp_path / name, "--out", tmp_path / "results", "--deadline", "0s"
        )
        show(name, summary)
        assert (summary["unchanged"], summary["left"]) == (KNOWN, NEW) and summary["peak_gib"] < 2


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
    (tmp_path / "wide.onnx").write_bytes(wide_embedder())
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


def wide_embedder():
    """The pattern embedder, turned into 512 dimensions."""
    model = onnx.load_from_string(pooling_embedder())
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((512, 192)))[0].T.astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(turn, "turn"))
    model.graph.node.append(onnx.helper.make_node("MatMul", ["features", "turn"], ["wide"]))
    model.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info("wide", onnx.TensorProto.FLOAT, ["N", 512])
    )
    return model.SerializeToString()
