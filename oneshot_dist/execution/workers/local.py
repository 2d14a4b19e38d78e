"""Runs stages on this machine's cores, for a job so small that starting Ray would be most of it."""

import multiprocessing
import os
import pickle
import queue
import threading
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from typing import Any, cast

from oneshot_dist.execution.signals import ctrl_c_blocked, signals_deferred
from oneshot_dist.execution.workers import faults
from oneshot_dist.execution.workers.faults import Retries
from oneshot_dist.execution.workers.packing import pack
from oneshot_dist.execution.workers.runner import (
    Cause,
    Failure,
    Pipeline,
    Reply,
    Request,
    Runner,
    collector_paused,
    met_a_bug,
)

_runner: Runner  # Only a child process has this.


class LocalWorkers:
    """A thread for each replica. A subclass says how a thread answers a request."""

    def __init__(self, replicas: int) -> None:
        self._replicas = replicas
        self._threads = ThreadPoolExecutor(replicas)
        self._answered: queue.SimpleQueue[Future[Reply]] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._lock = threading.Lock()

    def capacity(self) -> int:
        return 2 * self._replicas

    def send(self, request: Request) -> None:
        self._threads.submit(self._answer, request).add_done_callback(self._answered.put)

    def receive(self, seconds: float) -> Reply | None:
        try:
            answered = self._answered.get(timeout=seconds)
        except queue.Empty:
            return None
        return answered.result()

    def close(self) -> None:
        self._closed.set()
        self._threads.shutdown(cancel_futures=True)

    def _answer(self, request: Request) -> Reply:
        raise NotImplementedError


class ThreadWorkers(LocalWorkers):
    """The threads share one copy of the stages in this process, so nothing is imported or loaded twice."""

    def __init__(self, pipeline: Pipeline, replicas: int) -> None:
        super().__init__(replicas)
        self._runner = Runner(pipeline, Retries(faults.PAUSES, sleep=self._closed.wait))

    def _answer(self, request: Request) -> Reply:
        with self._lock:
            if not self._runner.is_built and (failed := self._runner.build(request.number)):
                return failed
        return cast(Reply, self._runner.run(request))


class ProcessWorkers(LocalWorkers):
    """Each thread has a child process, so that a crash spares the driver and the other replicas."""

    def __init__(self, pipeline: Pipeline, replicas: int) -> None:
        super().__init__(replicas)
        self._pipeline = pipeline
        self._children: dict[int, ProcessPoolExecutor] = {}

    def close(self) -> None:
        with signals_deferred():
            with self._lock:
                self._closed.set()
                for child in self._children.values():
                    _kill(child)
            super().close()
            for child in self._children.values():
                child.shutdown()

    def _answer(self, request: Request) -> Reply:
        thread = threading.get_ident()
        is_building = thread not in self._children
        try:
            reply = self._call(_build, self._pipeline, faults.PAUSES, request.number) if is_building else None
            if reply is None:
                is_building = False
                reply = pickle.loads(self._call(_run, pack(request)))
            if not (is_building or met_a_bug(reply)):
                return reply
        except BrokenExecutor:
            reply = Reply(request.number, failure=Failure(Cause.DEATH, while_building=is_building))
        with self._lock:
            child = self._children.pop(thread, None)
        if child:
            _kill(child)
            child.shutdown()
        return reply

    def _call(self, function: Any, *arguments: Any) -> Any:
        """Calls a function in this thread's child, which is started if there is none."""
        thread = threading.get_ident()
        with self._lock:
            if self._closed.is_set():
                raise BrokenExecutor
            if thread not in self._children:
                self._children[thread] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)
            with ctrl_c_blocked():  # The driver ends the process instead.
                called = self._children[thread].submit(function, *arguments)
        return called.result()


def _kill(child: ProcessPoolExecutor) -> None:
    """Unlike `kill_workers`, this leaves the executor able to wait until its process has gone."""
    for process in list((child._processes or {}).values()):
        with suppress(ValueError):  # The executor has closed a process that died.
            process.kill()


def _start() -> None:
    os.dup2(2, 1)  # The driver's stdout is for its summary.
    threading.Thread(target=_exit_with_driver, daemon=True).start()


def _exit_with_driver() -> None:
    """An executor's process would wait for ever for work from a driver that was killed."""
    if driver := multiprocessing.parent_process():
        driver.join()
        os._exit(1)


def _build(pipeline: Pipeline, pauses: tuple[float, ...], number: int) -> Reply | None:
    global _runner
    _runner = Runner(pipeline, Retries(pauses))
    with collector_paused():
        return _runner.build(number)


def _run(request: bytes) -> bytes:
    return pack(_runner.run(pickle.loads(request)))
