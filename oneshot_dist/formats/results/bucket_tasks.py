"""Runs a function on many buckets at once, on a cluster's workers or on this machine's cores."""

from collections.abc import Callable, Collection, Generator
from contextlib import closing
from functools import partial
from typing import Any

from oneshot_dist.execution.executor import map_tasks
from oneshot_dist.formats.results.manifest import Bucket, Changes
from oneshot_dist.formats.results.snapshot import Results


def map_buckets[R](
    results: Results,
    function: Callable[..., R],
    buckets: Collection[int],
    arguments: Callable[[int], tuple[Any, ...]] = lambda _bucket: (),
) -> Generator[tuple[int, R]]:
    """Yields each bucket's number with `function(results, bucket, *arguments(bucket))`, in any order.

    The function works on a copy of the results. What it does to its own bucket, and the notes that it adds,
    are taken into `results` as it finishes. A task that is retried or abandoned leaves only unused files.
    """
    tasks = ((bucket, arguments(bucket)) for bucket in buckets)
    if not buckets:
        return
    with closing(map_tasks(partial(_on_bucket, results.copy(), function), tasks, len(buckets))) as finished:
        for bucket, stored, notes, value in finished:
            results.manifest.buckets[bucket] = stored
            results.manifest.changes += notes
            yield bucket, value


def update_buckets(results: Results, function: Callable[..., None], buckets: Collection[int]) -> None:
    """Runs `map_buckets` to its end, for a function that returns nothing."""
    for _ in map_buckets(results, function, buckets):
        pass


def _on_bucket[R](
    results: Results, function: Callable[..., R], task: tuple[int, tuple[Any, ...]]
) -> tuple[int, Bucket, list[Changes], R]:
    bucket, arguments = task
    buckets = list(results.manifest.buckets)
    buckets[bucket] = buckets[bucket].model_copy(deep=True)
    manifest = results.manifest.model_copy(update={"buckets": buckets, "changes": []})
    value = function(Results(results.root, results.number, manifest), bucket, *arguments)
    return bucket, buckets[bucket], manifest.changes, value
