"""Sends a run's files to the workers and their results to the writer, until the deadline."""

import time
from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import chain, takewhile

import pyarrow as pa

from oneshot_dist.commands.tag.queue import Queue, in_batches
from oneshot_dist.commands.tag.result_writer import ResultWriter
from oneshot_dist.errors import OneShotError, WorkerBugError
from oneshot_dist.execution.cluster import announce_wait, cluster_resources, is_embedded
from oneshot_dist.execution.progress import Bars
from oneshot_dist.execution.workers.pool import Crashed, Pool
from oneshot_dist.formats.model.version import Model
from oneshot_dist.messages import notice
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.recognize.scoring.scorer_plan import ScorerPlan
from oneshot_dist.spec.tag import TagSpec

_TAGGER = "oneshot_dist.commands.tag.tagger:Tagger"
_BATCH_FILES = {"cpu": 32, "cuda": 256}
_FEW_FILES, _FEW_BYTES = 1000, 256 << 20  # For these, starting Ray would be much of the run.
_REPLICAS_A_GPU = 4  # While one replica runs Python or waits for storage, another uses the GPU.


def score(
    queue: Queue,
    writer: ResultWriter,
    model: Model,
    detector_choice: DetectorChoice,
    spec: TagSpec,
    end: float,
) -> int:
    """Scores the queue until the monotonic time `end`, and returns the number of files finished."""
    tables, done = takewhile(lambda _: time.monotonic() < end, queue.tables()), 0
    if (first := next(tables, None)) is None:
        return 0  # No Ray is started.
    is_small = queue.most_files <= _FEW_FILES and first["size"].to_numpy().sum() <= _FEW_BYTES
    outcomes = _through_workers(chain([first], tables), is_small, model, detector_choice, spec)
    with Bars() as bars, closing(outcomes):
        try:
            for found in outcomes:
                writer.add(found)
                done += 0 if found is None else len(found["path"].unique())
                writer.counts.waiting(queue.files - done)
                bars.show("Tagging", done, queue.files)
                if time.monotonic() >= end:
                    if not done:
                        raise OneShotError(
                            f"the deadline came before any of {queue.files:,} files was finished. "
                            "Give the run more time, or free the cluster's GPUs or cores"
                        )
                    break
        finally:
            writer.commit()  # A run that is stopped keeps what it has done.
    return done


def _through_workers(
    tables: Iterable[pa.Table], is_small: bool, model: Model, detector_choice: DetectorChoice, spec: TagSpec
) -> Generator[pa.Table | None]:
    device = "cuda" if spec.gpus else spec.device
    scorers = ScorerPlan(model, keeps_features=bool(spec.keep_embeddings_days))
    in_process = is_small and scorers.is_small and is_embedded() and device != "cuda" and not spec.scorers
    cluster = None if in_process else cluster_resources(device, spec.gpus)
    if cluster:
        announce_wait("GPU" if cluster.gpus else "CPU", 1)
    scorers = scorers.spread(spec.scorers, spec.device)
    stages = scorers.stages(_TAGGER, detector_choice, spec.video_rate)
    pool = Pool(stages, cluster, spec.workers, _REPLICAS_A_GPU if scorers.is_small else 1)
    size = _BATCH_FILES["cuda" if cluster and cluster.gpus else "cpu"]
    batches = (batch for table in tables for batch in in_batches(table, size))
    with closing(pool.map(batches, lambda batch: list(in_batches(batch, 1)))) as outcomes:
        for outcome in outcomes:
            yield _crashed(outcome, detector_choice) if isinstance(outcome, Crashed) else outcome


def _crashed(crashed: Crashed, detector_choice: DetectorChoice) -> pa.Table:
    file, detail = crashed.work[:1].to_pylist()[0], "it made its worker fail, more than once"
    notice(f"warning: {file['path']} keeps crashing its worker, and is recorded as crashed")
    if crashed.bug:
        notice(str(WorkerBugError(crashed.bug.traceback)))
        detail = f"it met a bug in oneshot-dist: {crashed.bug.traceback.splitlines()[-1]}"
    why = {"status": "crashed", "detail": detail, "detector": detector_choice.name}
    return pa.Table.from_pylist(
        [{name: file.get(name, True) for name in ("path", "size", "stamp", "known")} | why]
    )
