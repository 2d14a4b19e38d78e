"""Turns the workers' reports into progress bars and Prometheus metrics, in the driver."""

from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge

from oneshot_dist.progress import Bars
from oneshot_dist.train.plan import Report

_TITLES = {
    "phase_one": "Learning features",
    "embedding": "Embedding photos",
    "phase_two": "Learning classifier",
}


class Monitor:
    def __init__(self, bars: Bars, registry: CollectorRegistry) -> None:
        def by_stage(kind: type, name: str, meaning: str, *labels: str) -> Any:
            return kind(f"oneshot_train_{name}", meaning, ["stage", *labels], registry=registry)

        self._bars = bars
        self._samples = by_stage(Counter, "samples", "Samples processed, over all workers")
        self._waited = by_stage(Counter, "data_wait_seconds", "Time that the first worker waited for data")
        self._speed = by_stage(Gauge, "samples_per_second", "Recent throughput, over all workers")
        self._progress = by_stage(Gauge, "progress_ratio", "How much of the stage is done")
        self._loss = by_stage(Gauge, "loss", "Recent mean of each unweighted loss term", "term")
        self._norms = Gauge(
            "oneshot_train_weight_norm", "Mean norm of the class weights", ["group"], registry=registry
        )

    def record(self, report: Report) -> None:
        stage, speed = report.stage, report.samples / report.seconds
        self._samples.labels(stage).inc(report.samples)
        self._waited.labels(stage).inc(report.waited_seconds)
        self._speed.labels(stage).set(speed)
        self._progress.labels(stage).set(report.done / report.total)
        for term, loss in report.losses.items():
            self._loss.labels(stage, term).set(loss)
        note = f"loss {report.losses['cross_entropy']:.3f}, " if report.losses else ""
        self._bars.show(_TITLES[stage], report.done, report.total, f"{note}{speed:,.0f}/s")

    def record_norms(self, norms: dict[str, float | None]) -> None:
        for group, norm in norms.items():
            if norm is not None:
                self._norms.labels(group).set(norm)
