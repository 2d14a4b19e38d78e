"""What a night costs among ten million files. Each test prints figures that docs/benchmarks.md quotes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch

from oneshot_dist.commands.tag.part_writer import match_columns
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.records import StoredFile
from oneshot_dist.formats.results.compaction import grow_buckets
from oneshot_dist.formats.results.index import encode_vectors, set_indexing
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import DECIDING_COLUMNS, NameResolver
from oneshot_dist.recognize.scoring.class_scorer import ClassScorer, decide
from oneshot_dist.tools.bench.large_model import with_random_people
from tests.acceptance import stand_in
from tests.support.commands import measured, oneshot, show
from tests.support.patterns import save_pattern, turned_embedder
from tests.support.results import FACE

pytestmark = [pytest.mark.acceptance, pytest.mark.timeout(3600)]

FILES, NEW, BUCKETS = int(os.environ.get("ONESHOT_TEST_FILES", 10_000_000)), 1000, 64
PEOPLE, DIMS, DISTINCT_FACES = (
    1000,
    128,
    160_000,
)  # A bucket holds fewer faces than that, so none repeats in it.


def random_text(chance, count, size):
    return pa.array(chance.bytes(size * count).hex(" ", size).split())


def listed(start, stop):
    numbers = pa.array(np.arange(start, stop)).cast(pa.string())
    paths = pc.binary_join_element_wise("s3://archive/photos/2019/some-event/IMG_", numbers, ".jpg", "")
    etags = random_text(np.random.default_rng(start), len(numbers), 16)
    return pa.table({"path": paths, "size": np.arange(start, stop) % 5_000_000 + 1_000_000, "stamp": etags})


def listing(files):
    return pa.concat_tables(listed(start, min(files, start + 500_000)) for start in range(0, files, 500_000))


def fresh_matches(model, features):
    matches = ClassScorer(model, "cpu", range(model.classes)).match(torch.from_numpy(features))
    matches = {
        name: pa.array(values.numpy())
        for name, values in decide(matches, model.manifest.scoring.classifier).items()
    }
    return pa.table(match_columns(matches, model, model.people(["person_id"])["person_id"].combine_chunks()))


@pytest.fixture(scope="module")
def archive(gallery, tmp_path_factory):
    """Indexed results with a face in each file. A tenth are of enrolled people, and 1% of someone to come."""
    root, chance = tmp_path_factory.mktemp("nights"), np.random.default_rng(0)
    (root / "embedder.onnx").write_bytes(turned_embedder(DIMS))
    oneshot("train", gallery.shards, "--out", root / "small", "--embedder", root / "embedder.onnx")
    model = with_random_people(Model.open(Location.of(root / "small")), Location.of(root / "model"), PEOPLE)
    oneshot("people", "add", root / "small", save_pattern(root / "new.png", 200, 0), "--name", "Newcomer")
    small = Model.open(Location.of(root / "small"))
    features = chance.standard_normal((DISTINCT_FACES, DIMS), np.float32) / np.float32(DIMS**0.5)
    features[::10] += 2 * model.centres(chance.integers(31, size=DISTINCT_FACES // 10))
    features[5::100] += chance.uniform(0, 3, (DISTINCT_FACES // 100, 1)) * small.centres(
        np.array([small.classes - 1])
    )
    matches, vectors, files = fresh_matches(model, features), encode_vectors(features), listing(FILES)

    with running(Location.of(root / "results")) as run:
        run.adopt(model, 20)
        grow_buckets(run.results, BUCKETS)
        set_indexing(run.results, True, None, model.manifest.embedder_id)
        for bucket, rows in run.results.split(files):
            count, hashes = len(rows), random_text(chance, len(rows), 12)
            columns = {name: pa.repeat(value, count) for name, value in FACE.items() if name != "landmarks"}
            columns |= {
                "face_id": random_text(chance, count, 12),
                "content": hashes,
                "file_hash": hashes,
                "signature": pa.array(np.frombuffer(chance.bytes(16 * count), "V16").tolist()),
                "landmarks": pa.ListArray.from_arrays(
                    np.arange(count + 1) * 10, chance.random(10 * count, np.float32)
                ),
                "vector": vectors[:count],
            }
            for table in (rows, matches[:count]):
                columns |= zip(table.column_names, table.columns, strict=True)
            run.results.append(bucket, pa.table(columns))
        run.commit()
    pq.write_table(files.rename_columns({"stamp": "etag"}), root / "list.parquet")
    tag = "tag", model.root, root / "list.parquet", "--out", root / "results"
    assert oneshot(*tag)["unchanged"] == FILES
    return SimpleNamespace(root=root, tag=tag, features=features)


def test_an_idle_night_reads_under_a_twentieth_of_the_stored_bytes(archive, monkeypatch):
    results, read, sizes = archive.root / "results", StoredFile.read, []
    monkeypatch.setattr(StoredFile, "read", lambda *of: sizes.append(len(data := read(*of))) or data)
    assert oneshot(*archive.tag)["unchanged"] == FILES
    # The latest commit is read a few times too.
    bytes_read = sum(sizes) + 5 * max(file.stat().st_size for file in results.glob("commits/*"))
    stored = sum(file.stat().st_size for file in results.glob("parts/*") if ".index." not in file.name)
    index = sum(file.stat().st_size for file in results.glob("parts/*.index.*"))
    show("idle", measured(*archive.tag) | {"read": bytes_read, "stored": stored, "index": index})
    assert bytes_read < 0.05 * stored


def test_adding_a_person_reads_no_image_and_names_as_a_fresh_run_does(archive):
    oneshot("people", "add", archive.root / "model", archive.root / "new.png", "--name", "Newcomer")
    show("back-fill", summary := measured(*archive.tag))  # There are no images to read.
    assert (summary["rescored"], summary["left"], summary["failed"]) == (FILES, 0, 0) and summary[
        "peak_gib"
    ] < 2

    model, results = (
        Model.open(Location.of(archive.root / "model")),
        Results.open(Location.of(archive.root / "results")),
    )
    fresh, threshold = fresh_matches(model, archive.features), model.manifest.threshold.value
    for bucket in (0, BUCKETS - 1):
        found = NameResolver(results).named(results.read(bucket, DECIDING_COLUMNS))
        scores = fresh["score"].to_numpy()[: len(found)]
        expected = np.where(scores >= threshold, fresh["candidate_id"][: len(found)].to_pylist(), None)
        differs = expected != np.array(found["person_id"].to_pylist())
        newcomers = found["person"].to_pylist().count("Newcomer")
        show("names", {"faces": len(found), "newcomer": newcomers, "differ": int(differs.sum())})
        assert newcomers > len(found) / 400 and (np.abs(scores[differs] - threshold) < 0.003).all()


def test_a_night_with_new_files_is_planned_in_two_gib(archive):
    files = pa.concat_tables([listing(FILES), listed(FILES, FILES + NEW)]).rename_columns({"stamp": "etag"})
    (
        pq.write_table(files, archive.root / "more.parquet"),
        pyarrow.csv.write_csv(files, archive.root / "more.csv"),
    )
    del files
    for name in ("more.parquet", "more.csv"):
        summary = measured(*archive.tag[:2], archive.root / name, *archive.tag[3:], "--deadline", "0s")
        show(name, summary)
        assert (summary["unchanged"], summary["left"]) == (FILES, NEW) and summary["peak_gib"] < 2


def test_the_driver_hands_out_files_in_flat_memory(gallery, tmp_path):
    pq.write_table(listing(FILES).rename_columns({"stamp": "etag"}), tmp_path / "list.parquet")
    tag = "tag", gallery.model, tmp_path / "list.parquet", "--out", tmp_path / "results", "--json"
    from_checkout = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    subprocess.run(
        [sys.executable, "-m", stand_in.__name__, *tag], cwd=tmp_path, env=from_checkout, check=True
    )
    times, files, memory = np.array(json.loads((tmp_path / "arrivals.json").read_text())).T
    peaks = [round(quarter.max() / 2**30, 2) for quarter in np.array_split(memory, 4)]
    show(
        "driver",
        {
            "files_a_second": round(files[1:].sum() / np.ptp(times)),
            "blocks": len(files),
            "gib_by_quarter": peaks,
        },
    )
    assert files.sum() == FILES and peaks[3] < 1.15 * peaks[1]


def test_renaming_a_folder_of_five_thousand_photos_searches_none(real, assets, tmp_path):
    (corpus := tmp_path / "corpus/2020").mkdir(parents=True)
    for photo in sorted((assets / "data/lfw/photos").glob("*/*.jpg"))[:5000]:
        shutil.copy(photo, corpus)
    tag = "tag", real.model, corpus.parent, "--out", tmp_path / "results"
    first = measured(*tag)
    corpus.rename(corpus.with_name("renamed"))
    second = measured(*tag)
    show("rename", {"first": first["seconds"], "after_the_rename": second["seconds"]})
    assert (first["scored"], second["scored"], second["moved"], second["removed"]) == (5000, 0, 5000, 0)
