"""Maps a function that keeps no state over items, on this machine's threads or as Ray Data tasks."""

import pickle
import threading
import traceback
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa

from oneshot_dist.execution.cluster import ensure_ray, is_embedded, local_cores, present_resources
from oneshot_dist.execution.ray_compat import DataStream, as_block, from_block
from oneshot_dist.execution.workers import faults
from oneshot_dist.execution.workers.faults import Retries
from oneshot_dist.execution.workers.packing import pack
from oneshot_dist.messages import notice

FEW_TASKS = 4  # No more than this many stay in the driver, even on a cluster.
FEW_TASKS_EMBEDDED = float("inf")  # An embedded Ray has no cores that this process lacks.
_ITEMS_A_CORE = 2
_DEATHS_TO_STOP = 4


def map_tasks[T, R](function: Callable[[T], R], items: Iterable[T], count: int) -> Generator[R]:
    """Yields `function(item)` for each of about `count` items, in any order. Passing faults are retried."""
    if count > (FEW_TASKS_EMBEDDED if is_embedded() else FEW_TASKS):
        return _on_ray(function, items)
    if count == 1:
        return (Retries(faults.PAUSES).call(partial(function, item)) for item in items)
    return _on_threads(function, items)


def _on_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
    closed, threads = threading.Event(), ThreadPoolExecutor(local_cores())
    retries, calls = Retries(faults.PAUSES, sleep=closed.wait), (partial(function, item) for item in items)
    try:
        yield from threads.map(retries.call, calls, buffersize=_ITEMS_A_CORE * local_cores())
    finally:
        closed.set()
        threads.shutdown(cancel_futures=True)


def _on_ray[T, R](function: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
    ensure_ray()
    import ray.data

    cores, items, in_flight = max(1, present_resources().cpus), iter(items), 0

    def add_tasks(dataset: Any) -> Any:
        return dataset.map_batches(
            _run_task,
            fn_args=([ray.put(function)], faults.PAUSES),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=cores),
            num_cpus=0,  # The job's own actors may hold every core while they wait for these results.
            max_retries=_DEATHS_TO_STOP - 1,
        )

    with closing(DataStream(add_tasks)) as stream:
        while True:
            for item in islice(items, _ITEMS_A_CORE * cores - in_flight):
                stream.send(pack(item))
                in_flight += 1
            if not in_flight:
                return
            if packed := stream.receive(1):
                in_flight -= 1
                result, error, notices = pickle.loads(packed)
                for message in notices:
                    notice(message)
                if error:
                    raise error
                yield result


def _run_task(block: pa.Table, shared: list[Any], pauses: tuple[float, ...]) -> pa.Table:
    """Returns an exception with the result, since Ray would wrap it. `shared` refers to the function."""
    import ray

    notices: list[str] = []
    call = partial(ray.get(shared[0]), pickle.loads(from_block(block)))
    try:
        return as_block(pack((Retries(pauses, say=notices.append).call(call), None, notices)))
    except Exception as error:
        error.add_note(f"It was raised in a worker:\n{traceback.format_exc()}")
        return as_block(pack((None, error, notices)))
