"""The code that runs a stage. It is the same in a Ray actor, a child process and a thread."""

import gc
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.execution.workers import Stage, WorkerResources
from oneshot_dist.execution.workers.faults import Retries, is_out_of_memory


class Crash(NamedTuple):
    """A row of a block that fails whenever it is tried alone."""

    row: int
    traceback: str | None  # This is None if the row killed its process or never fitted in memory.


class Finishing(NamedTuple):
    """The arguments of a job's `finish`."""

    block: pa.Table
    tables: list[pa.Table]
    crashes: list[Crash]


class Request(NamedTuple):
    """One try at some rows. It has no `table` if only `finish` is left, and no `finishing` for a part."""

    number: int
    table: pa.Table | None
    finishing: Finishing | None


class Cause(Enum):
    DEATH = auto()
    BUG = auto()
    MEMORY = auto()


class Failure(NamedTuple):
    cause: Cause
    detail: str = ""  # A bug has its traceback here, and a lack of memory has its message.
    while_building: bool = False


class Reply(NamedTuple):
    """The answer to a request. An `error` is one that a user can act on, and stops the run."""

    number: int
    value: Any = None
    failure: Failure | None = None
    error: Exception | None = None


class Pipeline(NamedTuple):
    """The stages that one process runs. `is_last` says that no other process has stages after them."""

    stages: list[Stage]
    finish: Stage | None
    resources: WorkerResources
    is_last: bool = True


class Runner:
    """Returns exceptions as replies, since Ray would wrap them beyond recognition."""

    def __init__(self, pipeline: Pipeline, retries: Retries) -> None:
        self._pipeline, self._retries = pipeline, retries
        self.is_built = False

    def build(self, number: int) -> Reply | None:
        """Builds the stages. If that fails, it returns the reply to the request with this number."""
        try:
            self._workers = [self._build(stage) for stage in self._pipeline.stages]
            if self._pipeline.finish:
                self._finisher = self._build(self._pipeline.finish)
        except Exception as error:
            return _reply_to(number, error, while_building=True)
        self.is_built = True
        return None

    def _build(self, stage: Stage) -> Callable[..., Any]:
        device, threads = self._pipeline.resources
        resources = WorkerResources(device, min(threads, local_cores()))
        return self._retries.call(partial(stage.build, resources), waits_for_memory=True)

    def run(self, request: Request) -> Request | Reply:
        """Returns the reply, or the request for the next process if this is not the last."""
        try:
            table = None if request.table is None else self._through_stages(request.table)
            if not self._pipeline.is_last:
                return request._replace(table=table)
            if request.finishing is None:
                return Reply(request.number, table)
            block, tables, crashes = request.finishing
            finish = partial(self._finisher, block, tables if table is None else [table], crashes)
            return Reply(request.number, self._retries.call(finish, waits_for_memory=True))
        except Exception as error:
            return _reply_to(request.number, error)

    def _through_stages(self, table: pa.Table) -> pa.Table:
        is_one_row = len(table) == 1  # More rows than one are split if they do not fit, so they do not wait.
        for worker in self._workers:
            table = self._retries.call(partial(worker, table), waits_for_memory=is_one_row)
        return table


def _reply_to(number: int, error: Exception, while_building: bool = False) -> Reply:
    if is_out_of_memory(error):
        return Reply(number, failure=Failure(Cause.MEMORY, str(error) or "out of memory", while_building))
    if isinstance(error, OneShotError | OSError):
        return Reply(number, error=error)
    return Reply(number, failure=Failure(Cause.BUG, traceback.format_exc(), while_building))


def met_a_bug(reply: Request | Reply) -> bool:
    """A process that met a bug is replaced, since the exception may have left it or its GPU unusable."""
    return isinstance(reply, Reply) and reply.failure is not None and reply.failure.cause is Cause.BUG


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pauses the garbage collector, whose passes over torch's modules take a quarter of the import."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
