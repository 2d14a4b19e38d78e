"""Runs a job's work with Ray Data, or on this machine if the job is small."""

from collections.abc import Generator, Iterable
from contextlib import closing
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from oneshot_dist.execution.cluster import (
    Resources,
    announce_wait,
    cluster_resources,
    is_embedded,
    local_cores,
    present_resources,
    whole_or_fraction,
)
from oneshot_dist.execution.devices import choose_device
from oneshot_dist.execution.tasks import map_tasks
from oneshot_dist.execution.workers import Stage, WorkerResources
from oneshot_dist.execution.workers.actors import RayWorkers
from oneshot_dist.execution.workers.blame import Attempts
from oneshot_dist.execution.workers.local import LocalWorkers, ProcessWorkers, ThreadWorkers
from oneshot_dist.execution.workers.runner import Crash, Pipeline

__all__ = ["Crash", "Executor", "map_tasks"]

_IDLE_SECONDS = 1
_FIRST_ACTORS = 8  # A pool starts with no more than this, and grows if there is a backlog.


class Executor:
    def __init__(self, cluster: Resources | None) -> None:
        """`cluster` is what Ray has, or None for this machine's cores."""
        self._is_local = cluster is None
        self._resources = cluster or Resources(local_cores(), 0)
        self.device = "cuda" if self._resources.gpus else "cpu"
        self.replicas = self._resources.gpus or self._resources.cpus

    @classmethod
    def choose(cls, is_small: bool, device: str = "cpu", gpus_wanted: int | None = None) -> Executor:
        """Keeps a small job on this machine's cores, unless it was sent to a cluster or needs a GPU."""
        if is_small and is_embedded() and device != "cuda":
            choose_device(device, has_gpu=False)  # This refuses a setting that is misspelt.
            return cls(None)
        cluster = cluster_resources(device, gpus_wanted)
        announce_wait("GPU" if cluster.gpus else "CPU", 1)
        return cls(cluster)

    def map(
        self,
        stages: list[Stage],
        blocks: Iterable[pa.Table],
        *,
        finish: Stage | None = None,
        replicas: int | None = None,
        replicas_a_gpu: int = 1,
    ) -> Generator[Any]:
        """Takes each block through the stages, and yields its result. It yields None each idle second.

        Results come in any order. The last stage's process calls `finish` with the block, its output tables
        and its crashes, and the result is what that returns. Without `finish`, the result is the output
        table and a crash is an error.
        """
        blocks = iter(blocks)
        most = replicas or _replicas_in(self._resources, len(stages), replicas_a_gpu)
        first = list(islice(blocks, most if self._is_local else min(most, _FIRST_ACTORS)))
        if not first:
            return
        threads = max(1, self._resources.cpus // (most * len(stages)))
        pipeline = Pipeline(stages, finish, WorkerResources(self.device, threads))
        workers: LocalWorkers | RayWorkers
        if not self._is_local:
            workers = self._on_ray(pipeline, len(first), replicas, replicas_a_gpu)
        elif finish:
            workers = ProcessWorkers(pipeline, most)
        else:
            # A crash would end this job anyway, so it is spared the time that child processes take to start.
            resources = WorkerResources("cpu", max(1, local_cores() // len(first)))
            workers = ThreadWorkers(pipeline._replace(resources=resources), len(first))
        with closing(workers):
            yield from _results(workers, chain(first, blocks), Attempts(has_finish=finish is not None))

    def _on_ray(
        self, pipeline: Pipeline, first: int, replicas: int | None, replicas_a_gpu: int
    ) -> RayWorkers:
        stages, (cpus, gpus) = len(pipeline.stages), self._resources

        def replicas_now() -> int:
            now = present_resources()
            return replicas or _replicas_in(now if gpus else now._replace(gpus=0), stages, replicas_a_gpu)

        most = replicas or _replicas_in(self._resources, stages, replicas_a_gpu)
        actors = most * stages
        needs = {"num_cpus": whole_or_fraction(cpus / actors), "num_gpus": whole_or_fraction(gpus / actors)}
        pool = {"min_size": 1, "initial_size": first, "max_size": most if replicas or is_embedded() else None}
        return RayWorkers(pipeline, needs, pool, replicas_now)


def _replicas_in(resources: Resources, stages: int, replicas_a_gpu: int) -> int:
    cpus, gpus = resources
    return max(1, (min(cpus, gpus * replicas_a_gpu) or cpus) // stages)


def _results(
    workers: LocalWorkers | RayWorkers, blocks: Iterable[pa.Table], attempts: Attempts
) -> Generator[Any]:
    """Sends one request at a time, so that a slow source of blocks does not hold finished results back."""
    blocks = iter(blocks)
    while True:
        request = attempts.next_request(blocks) if attempts.in_flight < workers.capacity() else None
        if request:
            workers.send(request)
        elif not attempts.in_flight:
            return
        if reply := workers.receive(0 if request else _IDLE_SECONDS):
            yield from attempts.results(reply)
        elif not request:
            yield None
