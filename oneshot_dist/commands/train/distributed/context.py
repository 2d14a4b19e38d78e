"""Where a training worker runs, and how it reports."""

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
    ranks: Ranks
    device: torch.device
    threads: int
    reading_cores: int
    report: Listener
    neighbours: int = 1  # workers on this machine

    def reseed(self, seed: int, step: int) -> None:
        """Random draws depend on the step alone, so that a resumed run repeats them."""
        state = hash((seed, step, self.ranks.rank)) % 2**63  # a tuple of integers hashes alike everywhere
        torch.default_generator.manual_seed(state)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(state)


class Meter:
    """Times a stage and checks its losses. Reading them waits for the GPU, so it is done once a second."""

    def __init__(self, context: Context, stage: str, total: int, done: int = 0) -> None:
        self._context, self._stage, self._total, self._done = context, stage, total, done
        self._resumed_at = done
        self._reports: list[Report] = []
        self._begin_interval()

    def waiting_for[T](self, batches: Iterable[T]) -> Iterator[T]:
        asked = time.perf_counter()
        for batch in batches:
            self._waited += time.perf_counter() - asked
            yield batch
            asked = time.perf_counter()

    def advance(self, samples: int, losses: dict[str, Tensor] | None = None, by: int = 1) -> None:
        self._done += by
        self._samples += samples
        self._losses += [losses] if losses else []
        if self._done >= self._total or time.perf_counter() - self._began > _REPORT_SECONDS:
            self.flush()

    def flush(self) -> None:
        """Stops the job if a loss since the last flush was not finite."""
        if not self._samples:
            return
        names = self._losses[0] if self._losses else ()
        means = {name: torch.stack([step[name] for step in self._losses]).mean() for name in names}
        if not all(mean.isfinite() for mean in means.values()):
            raise DivergedError(
                f"{self._stage}: the loss was not finite by step {self._done}; lower its learning_rate"
            )
        losses, seconds = (
            {name: float(mean) for name, mean in means.items()},
            time.perf_counter() - self._began,
        )
        self._reports.append(
            Report(
                self._stage,
                self._done,
                self._total,
                self._done - self._reported_at,
                self._samples,
                seconds,
                self._waited,
                losses,
            )
        )
        self._context.report(self._reports[-1])
        self._begin_interval()

    def summary(self) -> dict[str, Any]:
        """Speed over the later half of the steps, which leaves out compiling and warming up."""
        first = self._reports[0].done
        late = [each for each in self._reports if each.done > (first + self._done) / 2] or self._reports
        seconds = sum(each.seconds for each in late)
        return {
            "workers": self._context.ranks.size,
            "steps": self._done,
            "resumed_at_step": self._resumed_at or None,
            "images_per_second": round(sum(each.samples for each in late) / seconds, 1),
            "data_wait_share": round(sum(each.waited_seconds for each in late) / seconds, 4),
            "losses": self._reports[-1].losses,
        }

    def _begin_interval(self) -> None:
        self._began, self._waited, self._samples = time.perf_counter(), 0.0, 0
        self._reported_at = self._done
        self._losses: list[dict[str, Tensor]] = []
