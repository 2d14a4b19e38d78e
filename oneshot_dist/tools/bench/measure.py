"""Times a step in a separate process, so that the peak memory measured is that step's alone."""

import multiprocessing
import statistics
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from typing import Any, NamedTuple

import psutil
import torch

from oneshot_dist.errors import OneShotError
from oneshot_dist.recognize.embedder import local_device

StepMaker = Callable[[torch.device], Callable[[], object]]


class Measurement(NamedTuple):
    seconds: float  # the median step
    peak_bytes: int


def pick_device(choice: str) -> torch.device:
    return torch.device(local_device(choice))


def describe(device: torch.device) -> str:
    return (
        torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"
    )


def measure_apart(make_step: StepMaker, device: torch.device, steps: int) -> Measurement | None:
    """Measures a step in a new process. Returns None if it does not fit in the GPU's memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(_measure, make_step, device, steps).result()
        except torch.OutOfMemoryError:
            return None


def side_by_side(ours: Measurement | None, baseline: Measurement | None) -> dict[str, Any]:
    """Returns the summary that compares two measurements."""

    def gib(measurement: Measurement | None) -> float | None:
        return round(measurement.peak_bytes / 2**30, 2) if measurement else None

    if not ours:
        raise OneShotError("this size does not fit in the GPU's memory")
    return {
        "unit": "milliseconds a step",
        "ours": round(1000 * ours.seconds, 2),
        "baseline": round(1000 * baseline.seconds, 2) if baseline else None,
        "ratio": round(baseline.seconds / ours.seconds, 2) if baseline else None,
        "ours_gib": gib(ours),
        "baseline_gib": gib(baseline),
    }


def _measure(make_step: StepMaker, device: torch.device, steps: int) -> Measurement:
    on_gpu, before = device.type == "cuda", psutil.Process().memory_info().rss
    torch.manual_seed(0)
    step, warm_up = make_step(device), 8 if on_gpu else 1
    for _ in range(warm_up):
        step()
    seconds = _seconds_on_gpu(step, steps) if on_gpu else timeit.repeat(step, repeat=steps, number=1)
    peak = torch.cuda.max_memory_allocated() if on_gpu else _peak_resident_bytes() - before
    return Measurement(statistics.median(seconds), peak)


def _seconds_on_gpu(step: Callable[[], object], steps: int) -> list[float]:
    """Times steps that are queued back to back, as they are in training."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(steps + 1)]
    for mark in marks:
        step()
        mark.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1000 for start, end in pairwise(marks)]


def _peak_resident_bytes() -> int:
    # getrusage would not do, because its peak is inherited from the parent.
    with open("/proc/self/status") as status:
        return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
