"""Runs stages as a Ray Data pipeline, with a pool of actors for each stage."""

import os
import pickle
import time
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from oneshot_dist.errors import WorkerLostError
from oneshot_dist.execution.cluster import is_embedded, this_node
from oneshot_dist.execution.ray_compat import DataStream, actor_restarts, as_block, from_block
from oneshot_dist.execution.signals import signals_deferred
from oneshot_dist.execution.workers import faults
from oneshot_dist.execution.workers.faults import Retries
from oneshot_dist.execution.workers.ledger import Key, Ledger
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
from oneshot_dist.messages import notice

# An actor holds two requests. The third is the backlog for which Ray Data adds actors and asks for nodes.
_REQUESTS_AN_ACTOR = 3
_POLL_SECONDS = 1
_STALL_SECONDS = 20
_RESTART_CHECK_SECONDS, _RESTARTS_TO_STOP = 10, 8


class RayWorkers:
    """`needs` is what one actor reserves, and `pool` has the arguments of each `ActorPoolStrategy`."""

    def __init__(
        self,
        pipeline: Pipeline,
        needs: dict[str, float],
        pool: dict[str, int | None],
        replicas_now: Callable[[], int],
    ) -> None:
        import ray

        self._pipeline, self._needs, self._pool, self._replicas_now = pipeline, needs, pool, replicas_now
        self._replicas, self._polled = replicas_now(), time.monotonic()
        # The ledger is beside the driver, so that it outlives any node that the job can outlive.
        ledger = ray.remote(num_cpus=0, label_selector=this_node(), max_restarts=-1, max_task_retries=-1)
        self._ledger = ledger(Ledger).remote()
        self._notices = self._ledger.take_notices.remote()
        self._unanswered: dict[int, bytes] = {}
        self._last_checked = time.monotonic()
        self._restarts_before_silence: dict[str, int] | None = None
        self._start_stream()

    def _start_stream(self) -> None:
        self._stream = DataStream(self._add_stages, is_embedded())
        self._last_healthy = time.monotonic()
        for packed in self._unanswered.values():
            self._stream.send(packed)

    def _add_stages(self, dataset: Any) -> Any:
        import ray.data

        stages, finish, resources, _ = self._pipeline
        for number, stage in enumerate(stages):
            is_last = number == len(stages) - 1
            pipeline = Pipeline([stage], finish if is_last else None, resources, is_last)
            dataset = dataset.map_batches(
                StageActor,
                fn_constructor_args=(number, pipeline, faults.PAUSES, self._ledger),
                batch_size=1,  # A block is one row. Ray insists on a size for actors that have GPUs.
                batch_format="pyarrow",
                compute=ray.data.ActorPoolStrategy(**self._pool),
                **self._needs,
            )
        return dataset

    def capacity(self) -> int:
        return _REQUESTS_AN_ACTOR * len(self._pipeline.stages) * self._replicas

    def send(self, request: Request) -> None:
        self._unanswered[request.number] = packed = pack(request)
        self._stream.send(packed)

    def receive(self, seconds: float) -> Reply | None:
        if time.monotonic() - self._polled > _POLL_SECONDS:
            self._replicas, self._polled = self._replicas_now(), time.monotonic()
            self._show_notices()
        packed = self._stream.receive(seconds)
        if packed is not None or not self._stream.is_restarting_actors():
            self._last_healthy = time.monotonic()
        if packed is None:
            self._require_workers_to_start()
            self._restart_if_stalled()
            return None
        self._last_checked, self._restarts_before_silence = time.monotonic(), None
        reply = pickle.loads(packed)
        del self._unanswered[reply.number]
        return reply

    def _require_workers_to_start(self) -> None:
        """A process that dies before it runs our code reports nothing, and Ray would restart it for ever."""
        if time.monotonic() - self._last_checked < _RESTART_CHECK_SECONDS:
            return
        self._last_checked, restarts = time.monotonic(), actor_restarts()
        if (before := self._restarts_before_silence) is None:
            self._restarts_before_silence = restarts
        elif any(count - before.get(actor, 0) >= _RESTARTS_TO_STOP for actor, count in restarts.items()):
            raise WorkerLostError("workers keep dying as they start; Ray's logs on their nodes say why")

    def _restart_if_stalled(self) -> None:
        """Ray resends a request only to its own actor, for which the nodes that are left may have no room."""
        if time.monotonic() - self._last_healthy > _STALL_SECONDS:
            notice("A worker died and has no room to start again; the others take its work.")
            with signals_deferred():
                self._stream.close()
                self._start_stream()

    def _show_notices(self, seconds: float = 0) -> None:
        import ray

        if ray.wait([self._notices], timeout=seconds)[0]:
            for message in dict.fromkeys(ray.get(self._notices)):
                notice(message)
            self._notices = self._ledger.take_notices.remote()

    def close(self) -> None:
        import ray

        try:
            self._stream.close()
            self._show_notices()
            self._show_notices(_POLL_SECONDS)  # The first answer was asked for before the work ended.
        finally:
            ray.kill(self._ledger)


class StageActor:
    """Ray restarts an actor that dies and resends its request, which is then answered with that failure."""

    def __init__(self, stage: int, pipeline: Pipeline, pauses: tuple[float, ...], ledger: Any) -> None:
        self._stage, self._ledger = stage, ledger
        self._runner = Runner(pipeline, Retries(pauses, say=self._say))
        self._previous: Key | None = None

    def __call__(self, block: pa.Table) -> pa.Table:
        request = pickle.loads(from_block(block))
        if isinstance(request, Reply):  # An earlier stage has failed.
            return block
        return as_block(pack(self._answer(request)))

    def _answer(self, request: Request) -> Request | Reply:
        import ray

        key, death = (self._stage, request.number), Failure(Cause.DEATH)
        if_it_dies = death._replace(while_building=not self._runner.is_built)
        earlier = ray.get(self._ledger.begin.remote(key, if_it_dies, self._previous))
        self._previous = key
        if earlier:
            return Reply(request.number, failure=earlier)
        if not self._runner.is_built:
            with collector_paused():
                if failed := self._runner.build(request.number):
                    return failed
            ray.get(self._ledger.update.remote(key, death))
        reply = self._runner.run(request)
        if isinstance(reply, Reply) and met_a_bug(reply):
            ray.get(self._ledger.update.remote(key, reply.failure))
            os._exit(1)
        return reply

    def _say(self, message: str) -> None:
        import ray

        ray.get(self._ledger.say.remote(message))
