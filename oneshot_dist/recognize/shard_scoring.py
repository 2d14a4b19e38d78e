"""Runs labelled shards through a model, for evaluating and calibrating it."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from torch import Tensor

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.cluster import is_embedded
from oneshot_dist.execution.executor import Executor
from oneshot_dist.execution.progress import Bars
from oneshot_dist.execution.workers import Stage, WorkerResources, split_rows
from oneshot_dist.files.images import decode_crop
from oneshot_dist.formats.model.version import Model, rows_of_labels
from oneshot_dist.formats.shards.erase import apply_tombstones
from oneshot_dist.formats.shards.shard_set import STRANGER, Shards, slice_crops
from oneshot_dist.recognize.embedder import Embedder, local_device
from oneshot_dist.recognize.scoring.scorer_plan import ScorerPlan
from oneshot_dist.recognize.scoring.scorer_stage import FEATURE, Scorer, feature_column

Worker = Callable[[pa.Table], pa.Table]
Finish = Callable[[pa.Table, Tensor], pa.Table]  # adds columns to rows, given their features

_FACES_A_PASS = 512
_FEW_FACES = 20_000  # For these, starting Ray and a model for each core would be much of the run.


def score_shards(model: Model, shards: Shards, scorers: int | None, device: str) -> pa.Table:
    """Returns a row for each crop, with its location, its class as `truth`, and all matches."""
    plan = ScorerPlan(model, every_classifier=True).spread(scorers, device)
    return _run(plan.stages(f"{__name__}:_scoring_worker", shards), model, shards, device)


def embed_shards(model: Model, shards: Shards, device: str) -> pa.Table:
    """Returns a row for each crop, with its location, its class as `truth`, and its feature."""
    return _run([Stage(f"{__name__}:_embedding_worker", (model, shards))], model, shards, device)


def classes_by_label(model: Model, shards: Shards) -> np.ndarray:
    """Returns the model's class for each of the shards' labels, matched by name.

    A person whom the model lacks is STRANGER. So is an extra last entry, which label -1 selects.
    """
    names, active_people = shards.people()["name"], pa.array(np.flatnonzero(model.is_active))
    by_label = pc.take(active_people, rows_of_labels(names, model.active_people(["labels"])))
    rows = pc.coalesce(by_label, model.classes_of(names, "name"))
    return np.append(rows.fill_null(STRANGER).to_numpy(), STRANGER)


def _run(stages: list[Stage], model: Model, shards: Shards, device: str) -> pa.Table:
    model.require_people()
    size = model.manifest.crop_size
    if shards.manifest.crop_size != size:
        raise OneShotError(f"{shards.root}: the model takes {size}-pixel crops; ingest with --size {size}")
    model.record_use("shards", shards.root)
    apply_tombstones(model, shards)
    if not shards.manifest.images:
        raise OneShotError(f"{shards.root}: all its photos have been erased")
    work = pa.table({"shard": np.flatnonzero([shard.images for shard in shards.manifest.shards])})
    has_gpu_here = is_embedded() and local_device(device) == "cuda"
    is_small = shards.manifest.images <= _FEW_FACES and len(stages) == 1 and not has_gpu_here
    outputs = Executor.choose(is_small, device).map(stages, split_rows(work))
    done: list[pa.Table] = []
    with Bars() as bars, closing(outputs):
        bars.show("Scoring", 0, shards.manifest.images)
        for faces in filter(None, outputs):
            done.append(faces)
            bars.show("Scoring", sum(map(len, done)), shards.manifest.images)
    faces = pa.concat_tables(done).sort_by("key")
    return faces.append_column("truth", pa.array(classes_by_label(model, shards)[faces["label"].to_numpy()]))


def _scoring_worker(resources: WorkerResources, scorers: ScorerPlan, shards: Shards) -> Worker:
    scorer = Scorer(resources, scorers, 0)

    def with_matches(rows: pa.Table, features: Tensor) -> pa.Table:
        return scorer.with_matches(rows, np.ones(len(rows), bool), features)

    return _embedding_worker(resources, scorers.model, shards, with_matches)


def _with_features(rows: pa.Table, features: Tensor) -> pa.Table:
    return rows.append_column(FEATURE, feature_column(features))


def _embedding_worker(
    resources: WorkerResources, model: Model, shards: Shards, finish: Finish = _with_features
) -> Worker:
    embedder = Embedder.stored(model.root, model.manifest.embedder, resources)
    return partial(_through_shards, shards, embedder, finish)


def _through_shards(shards: Shards, embedder: Embedder, finish: Finish, work: pa.Table) -> pa.Table:
    done = []
    for number in work["shard"].to_pylist():
        shard = shards.manifest.shards[number]
        index = shard.read_index(shards.root, ["key", "label", "path", "offset", "size"])
        index, tar = index.append_column("shard", pa.repeat(number, len(index))), shard.tar.read(shards.root)
        for start in range(0, len(index), _FACES_A_PASS):
            batch = index[start : start + _FACES_A_PASS]
            crops = np.stack([decode_crop(image) for image in slice_crops(tar, batch)])
            done.append(finish(batch, embedder(crops)))
    return pa.concat_tables(done)
