"""Millions of people on a small machine."""

import contextlib
import json
import subprocess
import time

import numpy as np
import psutil
import pyarrow as pa
import pytest

from oneshot_dist.storage import Location
from oneshot_dist.store.model import CHUNK_ROWS, PEOPLE, Chunk, ClassArrays, Model
from oneshot_dist.store.tables import write_table
from oneshot_dist.vision.decode import encode_crop
from tests.support.commands import command_line, exported, sets, show
from tests.support.fixtures import name_of
from tests.support.packing import record
from tests.support.patterns import save_pattern

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]


def measured(*arguments):
    """The summary, with the time and the peak memory of all the command's processes together."""
    peak, started = 0, time.monotonic()
    with psutil.Popen(command_line(*arguments, "--json"), stdout=subprocess.PIPE) as command:
        while command.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [command, *command.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(2)
        summary = json.loads(command.stdout.read())
    return summary | {"peak_gib": round(peak / 2**30, 1), "seconds": round(time.monotonic() - started)}


def test_two_million_people_with_512_dimensions_train_on_two_workers(tmp_path):
    chance = np.random.default_rng(0)
    images = [encode_crop(chance.integers(256, size=(16, 16, 3), dtype=np.uint8)) for _ in range(1000)]
    for people in (500_000, 2_000_000):
        with (tmp_path / "train.rec").open("wb") as file:
            file.writelines(record(person, images[person % 1000]) for person in range(people))
        ingested = measured("ingest", tmp_path / "train.rec", "--out", tmp_path / str(people), "--size", 16)
        show("ingest", ingested)
        assert ingested["images"] == ingested["people"] == people

    settings = sets(device="cpu", base_photos=1, network__architecture="resnet18", ntuple__vectors=1)
    settings += sets(phase_one__steps=3, phase_two__steps=3, checkpoint__steps=2)
    trained = measured(
        "train", tmp_path / str(people), "--out", tmp_path / "model", "--workers", 2, *settings
    )
    show("train", trained)
    model = Model.open(Location.of(tmp_path / "model"))
    assert (model.classes, model.manifest.dims) == (people, 512)


def with_a_crowd(small, root, people):
    """The gallery's people, half before and half after a crowd of random ones."""
    chance, (first, last) = (
        np.random.default_rng(0),
        (each.read(small.root) for each in small.manifest.chunks),
    )
    dims, crowd, chunks = small.manifest.dims, people - small.classes, [Chunk.write(root, "crowd", 0, first)]
    for start in range(0, crowd, CHUNK_ROWS):
        rows = chance.standard_normal((min(CHUNK_ROWS, crowd - start), dims), np.float32) / np.float32(
            dims**0.5
        )
        vectors = chance.integers(64, 192, (len(rows), 5, dims), np.uint8)
        arrays = ClassArrays(rows, rows.astype(np.float16), vectors, np.full(len(rows), 12_500, np.float32))
        chunks.append(Chunk.write(root, "crowd", len(first.weights) + start, arrays))
    chunks.append(Chunk.write(root, "crowd", people - len(last.weights), last))
    names = pa.array(np.arange(crowd)).cast(pa.string())
    others, known = (
        pa.table([names, names, np.ones(crowd), np.ones(crowd, bool)], schema=PEOPLE),
        small.people(),
    )
    table = pa.concat_tables([known[: len(first.weights)], others, known[len(first.weights) :]])
    (root / small.manifest.embedder.file.path).write(small.manifest.embedder.file.read(small.root))
    changes = {"chunks": chunks, "people": write_table(root, "crowd/people.parquet", table)}
    Model.commit(root, small.manifest.model_copy(update=changes))


def test_a_million_people_on_two_scorers_give_the_unsharded_answers(gallery, tmp_path):
    with_a_crowd(Model.open(Location.of(gallery.model)), Location.of(tmp_path / "model"), 1_000_000)
    for person in range(500):
        save_pattern(tmp_path / f"corpus/{person:03d}.png", person, 50)
    tables = []
    for scorers in (1, 2):
        out = tmp_path / str(scorers)
        summary = measured(
            "tag", tmp_path / "model", tmp_path / "corpus", "--out", out, *sets(scorers=scorers)
        )
        show(f"{scorers} scorers", summary | {"faces_per_second": summary["faces"] / summary["seconds"]})
        tables.append(exported(out, tmp_path))
    assert tables[0] == tables[1]
    for column in ("candidate", "ntuple_candidate"):
        assert [row[column] for row in tables[1][:31]] == list(map(name_of, range(31)))
