"""Maps Arrow tables through lanes of workers, and survives their deaths."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from oneshot_dist.errors import OutageError, WorkerBugError, WorkerLostError
from oneshot_dist.execution.cluster import Resources, cluster_resources, local_cores, whole_or_fraction
from oneshot_dist.execution.workers import Stage, WorkerResources, split_rows
from oneshot_dist.execution.workers.lanes import Bug, ChildLane, Fault, LaneDiedError, RayLane
from oneshot_dist.messages import notice

PAUSES = (1, 2, 4, 8, 15, 30)  # seconds between tries
_QUEUED = 2  # batches in a lane, so that it never waits for the driver
_DEATHS_TO_BLAME = 2  # an input is to blame once it has killed this many lanes on its own
_DEATHS_TO_STOP = 8  # in a row, with nothing finished


class Crashed(NamedTuple):
    """Work that fails every time it is tried alone."""

    work: pa.Table
    bug: Bug | None = None  # None if it killed the process or ran it out of memory


class _Task(NamedTuple):
    work: pa.Table
    alone: bool = False  # with nothing else in its lane, so that a death is its own
    deaths: int = 0
    faults: int = 0
    not_before: float = 0


@dataclass
class _Lane:
    """Its first call builds its stages, so a death there is no input's fault."""

    workers: RayLane | ChildLane
    room: int
    starting: Future | None
    tasks: dict[Future, _Task] = field(default_factory=dict)

    def has_room_for(self, task: _Task) -> bool:
        shared = not task.alone and not any(held.alone for held in self.tasks.values())
        return len(self.tasks) < (self.room if shared else 1)


class Pool:
    """A lane for each core, or `lanes_a_gpu` for each GPU, started as work comes.

    `has` is what Ray has, or None for child processes on this machine's cores.
    """

    def __init__(
        self, stages: list[Stage], has: Resources | None, lanes: int | None = None, lanes_a_gpu: int = 1
    ) -> None:
        cpus, gpus = has or (local_cores(), 0)
        self._most = lanes or max(1, (min(cpus, gpus * lanes_a_gpu) or cpus) // len(stages))
        actors, self._room = self._most * len(stages), _QUEUED * len(stages)
        resources = WorkerResources("cuda" if gpus else "cpu", max(1, cpus // actors))
        needs = {"num_cpus": whole_or_fraction(cpus / actors), "num_gpus": whole_or_fraction(gpus / actors)}
        self._start = (
            partial(RayLane, stages, resources, needs) if has else partial(ChildLane, stages, resources)
        )
        self._lanes: list[_Lane] = []
        self._again: deque[_Task] = deque()
        self._deaths = 0

    def map(
        self, batches: Iterable[pa.Table], split: Callable[[pa.Table], list[pa.Table]]
    ) -> Generator[pa.Table | Crashed | None]:
        """Results in any order, and None each idle second. `split` cuts a batch into its least parts."""
        self._split, fresh = split, map(_Task, batches)
        try:
            while self._dispatch(fresh):
                waiting = {ref: lane for lane in self._lanes for ref in (lane.starting, *lane.tasks) if ref}
                done = wait(waiting, 1, FIRST_COMPLETED).done
                # Taking them in the order sent collects a lane's results before its death.
                ready = next((ref for ref in waiting if ref in done), None)
                yield from self._collect(waiting[ready], ready) if ready else [None]
        finally:
            for lane in list(self._lanes):
                self._close(lane)

    def _dispatch(self, fresh: Iterator[_Task]) -> bool:
        """Whether any work is left. Only lanes that have started get any, so none waits on an absent node."""
        while task := self._again.popleft() if self._again else next(fresh, None):
            free = [lane for lane in self._lanes if not lane.starting and lane.has_room_for(task)]
            if not free:
                self._again.appendleft(task)
                starting = sum(bool(lane.starting) for lane in self._lanes)
                if len(self._lanes) == self._most:
                    break
                if len(self._again) > starting:
                    self._open()
                elif not (more := next(fresh, None)):
                    break
                else:
                    self._again.append(more)
                continue
            time.sleep(max(0, task.not_before - time.monotonic()))
            lane = min(free, key=lambda lane: len(lane.tasks))
            lane.tasks[lane.workers.send(task.work)] = task
        return bool(self._again) or any(lane.tasks for lane in self._lanes)

    def _collect(self, lane: _Lane, ref: Future) -> Iterator[pa.Table | Crashed]:
        try:
            outcome = lane.workers.outcome(ref)
        except LaneDiedError:
            yield from self._after_death(lane)
            return
        if isinstance(outcome, Exception):
            raise outcome
        if isinstance(outcome, Bug):
            if ref == lane.starting:
                raise WorkerBugError(outcome.traceback)
            # The exception may have left the worker or its GPU unusable, so the worker is replaced.
            yield from self._after_death(lane, outcome)
        elif ref == lane.starting:
            lane.starting = None  # after a passing fault, the first batch builds it
        elif isinstance(outcome, Fault):
            yield from self._retry(lane.tasks.pop(ref), outcome)
        else:
            self._deaths = 0
            del lane.tasks[ref]
            yield outcome

    def _retry(self, task: _Task, fault: Fault) -> Iterator[Crashed]:
        if task.faults == len(PAUSES):
            if fault.wants_less and self._deaths < _DEATHS_TO_STOP:
                self._deaths += _DEATHS_TO_BLAME
                yield Crashed(task.work)
                return
            raise OutageError(f"{fault.message}. It did not pass; run the command again to resume")
        notice(f"Trying again after: {fault.message}")
        again = task._replace(faults=task.faults + 1, not_before=time.monotonic() + PAUSES[task.faults])
        parts = self._split(task.work) if fault.wants_less else [task.work]
        self._again.extend(again._replace(work=part) for part in parts)

    def _after_death(self, lane: _Lane, bug: Bug | None = None) -> Iterator[Crashed]:
        self._close(lane)
        self._deaths += 1
        what = f"met a bug ({bug.traceback.splitlines()[-1]})" if bug else "died"
        notice(f"A worker {what}; another takes its work, a piece at a time.")
        for task in lane.tasks.values():
            if not task.alone:
                self._again.extend(_Task(part, alone=True) for part in self._split(task.work))
            elif task.deaths + 1 < _DEATHS_TO_BLAME:
                self._again.append(task._replace(deaths=task.deaths + 1))
            else:
                yield Crashed(task.work, bug)
        if self._deaths >= _DEATHS_TO_STOP:
            if bug:
                raise WorkerBugError(bug.traceback)
            raise WorkerLostError(
                "workers keep dying, perhaps for lack of memory; run the command again to resume"
            )

    def _open(self) -> None:
        workers = self._start()
        self._lanes.append(_Lane(workers, self._room, workers.send(None)))

    def _close(self, lane: _Lane) -> None:
        self._lanes.remove(lane)
        lane.workers.close()


def map_rows(stages: list[Stage], work: pa.Table, device: str) -> Iterator[pa.Table]:
    """Sends each row of `work` through the stages."""
    if not len(work):
        return
    for done in Pool(stages, cluster_resources(device)).map(split_rows(work), split_rows):
        if isinstance(done, Crashed):
            if done.bug:
                raise WorkerBugError(done.bug.traceback)
            raise WorkerLostError(
                "the same piece of work keeps killing its worker, perhaps for lack of memory"
            )
        if done is not None:
            yield done
