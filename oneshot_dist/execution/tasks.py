"""Maps a function that keeps no state over items, on this machine's threads or as Ray Data tasks."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.execution.workers.faults import patiently


def map_tasks[T, R](function: Callable[[T], R], items: Iterable[T], count: int) -> Generator[R]:
    """Yields `function(item)` for each of about `count` items, in any order. Passing faults are retried."""

    def run(item: T) -> R:
        return patiently(partial(function, item))

    if count == 1:
        yield from map(run, items)
        return
    with ThreadPoolExecutor(local_cores()) as threads:
        yield from threads.map(run, items, buffersize=2 * local_cores())
