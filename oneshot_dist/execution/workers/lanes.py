"""A lane takes a table through every stage in other processes, so that a crash spares the driver."""

import errno
import functools
import gc
import multiprocessing
import os
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import NamedTuple

import pyarrow as pa

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.execution.signals import ctrl_c_blocked, signals_deferred
from oneshot_dist.execution.workers import Stage, WorkerResources
from oneshot_dist.messages import notice

_PASSING_ERRNOS = {errno.EIO, errno.EBUSY, errno.EAGAIN, errno.ESTALE, errno.ETIMEDOUT}  # of a network disk


class Fault(NamedTuple):
    """Of memory or a disk; it may be gone at the next try."""

    message: str
    wants_less: bool


class Bug(NamedTuple):
    """An exception that nobody foresaw. One odd file can cause it, so it does not stop the run at once."""

    traceback: str


class LaneDiedError(Exception):
    """A worker's process ended without an answer."""


# What a user can act on is returned, since Ray would wrap it beyond recognition. None only builds the stages.
type Outcome = pa.Table | Exception | Fault | Bug | None


class RayLane:
    """An actor for each stage."""

    def __init__(self, stages: list[Stage], resources: WorkerResources, needs: dict[str, float]) -> None:
        import ray

        self._actors = [ray.remote(**needs)(_StageRunner).remote(stage, resources) for stage in stages]

    def send(self, work: pa.Table | None) -> Future[Outcome]:
        return functools.reduce(lambda table, actor: actor.call.remote(table), self._actors, work).future()  # type: ignore[union-attr]

    def outcome(self, sent: Future[Outcome]) -> Outcome:
        from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, RayTaskError

        try:
            return sent.result()
        except (RayActorError, OutOfMemoryError, ObjectLostError, RayTaskError) as error:
            if isinstance(error, RayTaskError) and not isinstance(error.cause, RayActorError):
                notice(str(error))
            raise LaneDiedError from None

    def close(self) -> None:
        import ray

        for actor in self._actors:
            ray.kill(actor)


class ChildLane:
    """One child process, for a job so small that starting Ray would be most of it."""

    def __init__(self, stages: list[Stage], resources: WorkerResources) -> None:
        (self._pipe, theirs), self._thread = multiprocessing.Pipe(), ThreadPoolExecutor(1)
        self._process = multiprocessing.get_context("spawn").Process(
            target=_serve, args=(theirs,), daemon=True
        )
        with signals_deferred():
            resource_tracker.ensure_running()  # Otherwise `start` would, which unblocks Ctrl-C.
            with ctrl_c_blocked():  # The driver ends the process instead.
                self._process.start()
        theirs.close()
        # These are not the process's arguments, because `start` would wait until it had read them.
        self._thread.submit(self._pipe.send, (stages, resources))

    def send(self, work: pa.Table | None) -> Future[Outcome]:
        return self._thread.submit(lambda: self._pipe.send(work) or self._pipe.recv())  # type: ignore[func-returns-value]

    def outcome(self, sent: Future[Outcome]) -> Outcome:
        if isinstance(sent.exception(), EOFError | OSError):
            raise LaneDiedError
        return sent.result()

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._thread.shutdown(cancel_futures=True)
        self._pipe.close()


def _serve(pipe: Connection) -> None:
    os.dup2(2, 1)  # stdout is for the summary
    with suppress(EOFError, ConnectionError):  # the driver is gone
        stages, resources = pipe.recv()
        workers = [_StageRunner(stage, resources) for stage in stages]
        while True:
            pipe.send(functools.reduce(lambda table, worker: worker.call(table), workers, pipe.recv()))


def _build(stage: Stage, resources: WorkerResources) -> Callable[[pa.Table], pa.Table]:
    """Pauses the garbage collector, whose passes over torch's modules take a quarter of the import."""
    gc.disable()
    try:
        return stage.build(resources._replace(threads=min(resources.threads, local_cores())))
    finally:
        gc.freeze()
        gc.enable()


class _StageRunner:
    def __init__(self, stage: Stage, resources: WorkerResources) -> None:
        self._worker = functools.cache(lambda: _build(stage, resources))

    def call(self, work: Outcome) -> Outcome:
        try:
            worker = self._worker()
            return worker(work) if isinstance(work, pa.Table) else work
        except Exception as error:
            out_of_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
            if out_of_memory or getattr(error, "errno", None) in _PASSING_ERRNOS:
                return Fault(str(error) or type(error).__name__, out_of_memory)
            if isinstance(error, OneShotError | OSError):
                return error
            return Bug(traceback.format_exc())
