"""Turns the workers' reports into progress bars, Prometheus metrics and TensorBoard logs, in the driver."""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge
from tensorboardX import SummaryWriter

from oneshot_dist.commands.train.plan import Report, Saved, Verified
from oneshot_dist.execution.metrics import only_reported, published
from oneshot_dist.execution.progress import Bars
from oneshot_dist.files.storage import Location
from oneshot_dist.messages import notice
from oneshot_dist.spec.base import MetricsSpec

_TITLES = {
    "phase_one": "Learning features",
    "embedding": "Embedding photos",
    "phase_two": "Learning classifier",
}
_COPY_SECONDS = 60


@contextmanager
def monitored(root: Location, metrics: MetricsSpec, run: str) -> Iterator[Monitor]:
    """Yields a `Monitor` whose bars, metrics and logs stay open until the block ends."""
    with (
        published("train", root, metrics) as registry,
        Bars() as bars,
        tempfile.TemporaryDirectory() as scratch,
    ):
        board = _TensorBoardLog(Path(scratch), root / f"tensorboard/{run}")
        try:
            yield Monitor(bars, registry, board)
        finally:
            board.close()


class _TensorBoardLog:
    """Writes events to a scratch folder and copies them out now and then, since S3 cannot append."""

    def __init__(self, scratch: Path, destination: Location) -> None:
        self._scratch, self._destination = scratch, destination
        self._writer, self._copied_at = SummaryWriter(str(scratch), flush_secs=5), time.monotonic()

    def record(self, stage: str, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(f"{stage}/{name}", value, step)
        if time.monotonic() - self._copied_at > _COPY_SECONDS:
            self._copy()

    def close(self) -> None:
        self._writer.close()
        self._copy()

    def _copy(self) -> None:
        self._copied_at = time.monotonic()
        with only_reported(f"write TensorBoard logs to {self._destination}"):
            for file in self._scratch.iterdir():
                (self._destination / file.name).write(file.read_bytes())


class Monitor:
    """Shows each report from the workers on the progress bars, in the metrics and in TensorBoard."""

    def __init__(self, bars: Bars, registry: CollectorRegistry, board: _TensorBoardLog) -> None:
        def by_stage(kind: type, name: str, meaning: str, *labels: str) -> Any:
            return kind(f"oneshot_train_{name}", meaning, ["stage", *labels], registry=registry)

        def timestamp(name: str, event: str) -> Gauge:
            meaning = f"When the run began or last {event}"
            gauge = Gauge(f"oneshot_train_last_{name}_timestamp_seconds", meaning, registry=registry)
            gauge.set_to_current_time()
            return gauge

        self._bars, self._board = bars, board
        self._samples = by_stage(Counter, "samples", "Samples processed, over all workers")
        self._waited = by_stage(Counter, "data_wait_seconds", "Time that the first worker waited for data")
        self._speed = by_stage(Gauge, "samples_per_second", "Recent throughput, over all workers")
        self._progress = by_stage(Gauge, "progress_ratio", "How much of the stage is done")
        self._loss = by_stage(Gauge, "loss", "Recent mean of each unweighted loss term", "term")
        self._verified = by_stage(Gauge, "verification_accuracy_ratio", "At the last verification")
        self._furthest: dict[str, int] = {}
        self._last_progress = timestamp("progress", "reported")
        self._last_checkpoint = timestamp("checkpoint", "committed a checkpoint")
        self._norms = Gauge(
            "oneshot_train_weight_norm", "Mean norm of the class weights", ["group"], registry=registry
        )

    def record(self, report: Report | Verified | Saved) -> None:
        self._last_progress.set_to_current_time()
        if isinstance(report, Saved):
            self._last_checkpoint.set_to_current_time()
            return
        if isinstance(report, Verified):
            accuracy = report.figures["accuracy"]
            notice(f"Verification at step {report.step:,}: {accuracy:.2%}")
            self._verified.labels(report.stage).set(accuracy)
            self._board.record(report.stage, report.step, {"verification_accuracy": accuracy})
            return
        stage, speed = report.stage, report.samples / report.seconds
        # A restart repeats some steps, whose samples must not be counted twice.
        if (new_steps := report.done - self._furthest.get(stage, 0)) > 0:
            self._samples.labels(stage).inc(report.samples * min(new_steps, report.advance) // report.advance)
            self._furthest[stage] = report.done
        self._waited.labels(stage).inc(report.waited_seconds)
        self._speed.labels(stage).set(speed)
        self._progress.labels(stage).set(report.done / report.total)
        for term, loss in report.losses.items():
            self._loss.labels(stage, term).set(loss)
        rates = {"samples_per_second": speed, "data_wait_share": report.waited_seconds / report.seconds}
        self._board.record(stage, report.done, report.losses | rates)
        note = f"loss {report.losses['cross_entropy']:.3f}, " if report.losses else ""
        self._bars.show(_TITLES[stage], report.done, report.total, f"{note}{speed:,.0f}/s")

    def record_norms(self, norms: dict[str, float | None]) -> None:
        for group, norm in norms.items():
            if norm is not None:
                self._norms.labels(group).set(norm)
