"""Describes where a training worker runs, and measures and reports its progress."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from oneshot_dist.commands.train.plan import Listener, Report
from oneshot_dist.errors import DivergedError
from oneshot_dist.nn.ranks import Ranks

_REPORT_SECONDS = 1.0


@dataclass(frozen=True)
class Context:
    """One worker's rank, device and cores, with the function through which it reports to the driver."""

    ranks: Ranks
    device: torch.device
    threads: int
    reading_cores: int  # for reading and decoding shards
    report: Listener
    local_workers: int = 1  # workers on this machine, this one included

    def reseed(self, seed: int, step: int) -> None:
        """Seeds PyTorch from the step and the rank, so that a resumed run repeats the same random draws."""
        state = hash((seed, step, self.ranks.rank)) % 2**63  # Integers hash alike in every process.
        torch.default_generator.manual_seed(state)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(state)


class Meter:
    """Times a stage, checks its losses and reports both.

    Reading a loss waits for the GPU, so the losses are read only once a second.
    """

    def __init__(self, context: Context, stage: str, total: int, done: int = 0) -> None:
        self._context, self._stage, self._total, self._done = context, stage, total, done
        self._resumed_at = done
        self._reports: list[Report] = []
        self._begin_interval()

    def waiting_for[T](self, batches: Iterable[T]) -> Iterator[T]:
        """Yields the batches, and counts the time spent waiting for them."""
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def advance(self, samples: int, losses: dict[str, Tensor] | None = None, by: int = 1) -> None:
        """Records `by` more units of the stage, in which all the workers together processed `samples`."""
        self._done += by
        self._samples += samples
        self._losses += [losses] if losses else []
        if self._done >= self._total or time.perf_counter() - self._began > _REPORT_SECONDS:
            self._flush()

    def _flush(self) -> None:
        """Sends a report, or stops the job if a loss since the last report was not finite."""
        names = self._losses[0] if self._losses else ()
        means = {name: torch.stack([step[name] for step in self._losses]).mean() for name in names}
        if not all(mean.isfinite() for mean in means.values()):
            raise DivergedError(
                f"{self._stage}: the loss was not finite by step {self._done}; lower its learning_rate"
            )
        losses = {name: float(mean) for name, mean in means.items()}
        seconds, advance = time.perf_counter() - self._began, self._done - self._reported_at
        report = Report(
            self._stage, self._done, self._total, advance, self._samples, seconds, self._waited, losses
        )
        self._reports.append(report)
        self._context.report(report)
        self._begin_interval()

    def summary(self) -> dict[str, Any]:
        """Summarises the stage. Speed covers the later half, which leaves out compiling and warming up."""
        halfway = (self._reports[0].done + self._done) / 2
        later = [report for report in self._reports if report.done > halfway] or self._reports
        seconds = sum(report.seconds for report in later)
        return {
            "workers": self._context.ranks.size,
            "steps": self._done,
            "resumed_at_step": self._resumed_at or None,
            "images_per_second": round(sum(report.samples for report in later) / seconds, 1),
            "data_wait_share": round(sum(report.waited_seconds for report in later) / seconds, 4),
            "losses": self._reports[-1].losses,
        }

    def _begin_interval(self) -> None:
        self._began, self._waited, self._samples = time.perf_counter(), 0.0, 0
        self._reported_at = self._done
        self._losses: list[dict[str, Tensor]] = []
