"""Sends a run's files to the workers and their receipts to the committer, until the deadline."""

import time
from contextlib import closing

from oneshot_dist.commands.tag.committer import Committer
from oneshot_dist.commands.tag.queue import Queue
from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.executor import Executor
from oneshot_dist.execution.progress import Bars
from oneshot_dist.execution.workers import Stage
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.recognize.scoring.scorer_plan import ScorerPlan
from oneshot_dist.spec.tag import TagSpec

_TAGGER = "oneshot_dist.commands.tag.tagger:Tagger"
_WRITER = "oneshot_dist.commands.tag.part_writer:PartWriter"
_FEW_FILES, _FEW_BYTES = 1000, 256 << 20  # For these, starting Ray would be much of the run.
_REPLICAS_A_GPU = 4  # While one replica runs Python or waits for storage, another uses the GPU.


def score(
    queue: Queue,
    committer: Committer,
    results: Results,
    model: Model,
    detector_choice: DetectorChoice,
    spec: TagSpec,
    end: float,
) -> None:
    """Scores the queue until the monotonic time `end`."""
    if not queue.files or time.monotonic() >= end:
        return  # No worker is started.
    scorers = ScorerPlan(model, keeps_features=bool(results.manifest.indexing))
    is_small = queue.files <= _FEW_FILES and queue.total_bytes() <= _FEW_BYTES
    is_small = is_small and scorers.is_small and not spec.scorers
    executor = Executor.choose(is_small, "cuda" if spec.gpus else spec.device, spec.gpus)
    scorers = scorers.spread(spec.scorers, spec.device)
    receipts = executor.map(
        scorers.stages(_TAGGER, detector_choice, spec.video_rate),
        queue.blocks(executor.device, spec.workers or executor.replicas),
        finish=Stage(_WRITER, (results.copy(), model, detector_choice.name)),
        replicas=spec.workers,
        replicas_a_gpu=_REPLICAS_A_GPU if scorers.is_small else 1,
    )
    done, waiting = 0, committer.counts.of["left"]
    with Bars() as bars, closing(receipts):
        try:
            for receipt in receipts:
                committer.add(receipt)
                if receipt:
                    done += receipt.files
                    queue.record_speed(receipt.weight, receipt.seconds.total())
                    committer.counts.waiting(waiting - done)
                bars.show("Tagging", done, queue.files)
                if time.monotonic() >= end:
                    if not done:
                        raise OneShotError(
                            f"the deadline came before any of {waiting:,} files was finished. "
                            "Give the run more time, or free the cluster's GPUs or cores"
                        )
                    break
        finally:
            committer.commit()  # A run that is stopped keeps what it has done.
    committer.finish_merging()
