"""Maps Arrow tables through pools of Ray Data workers."""

import functools
import os
import pickle
import pkgutil
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from oneshot_dist.errors import OneShotError
from oneshot_dist.runtime import cluster_resources, user_errors_unwrapped, whole_or_fraction

_ERROR = "__error__"


class Seat(NamedTuple):
    """The share of a machine that one worker of `map_tables` has."""

    device: str
    threads: int


class Stage(NamedTuple):
    """`worker` is "module:Class", built as `Class(seat, *arguments)` and called with Arrow tables.

    Naming it spares the driver the seconds that importing torch takes.
    """

    worker: str
    arguments: tuple[Any, ...]


def map_tables(
    stages: list[Stage], work: pa.Table, device: str, most_rows_a_core: int = 64
) -> Iterator[pa.Table]:
    """Sends slices of `work` through the stages on Ray Data; results come in any order.

    There is a worker for each GPU, or else for each core, and the stages share them equally.
    """
    if not len(work):
        return
    cpus, gpus = cluster_resources(device)
    import ray.data

    a_stage = (gpus or cpus) / len(stages)
    workers = max(1, min(int(a_stage), -(-len(work) * 4 // most_rows_a_core), len(work)))
    cores = cpus // (workers if gpus else workers * len(stages))
    seat = Seat("cuda" if gpus else "cpu", max(1, min(cores, os.cpu_count() or 1)))
    calls = max(workers, -(-len(work) // (most_rows_a_core * seat.threads)))
    dataset = ray.data.from_arrow(work, override_num_blocks=calls)
    for stage in stages:
        dataset = dataset.map_batches(
            _Seated,
            fn_constructor_args=(stage, seat),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=workers),
            num_cpus=whole_or_fraction(cpus / workers / len(stages)),
            num_gpus=whole_or_fraction(gpus / len(stages)),
            max_restarts=0,  # by default, input that kills its worker is retried for ever
        )
    with user_errors_unwrapped():
        for table in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            if _ERROR in table.column_names:
                raise pickle.loads(table[_ERROR][0].as_py())
            yield table


class _Seated:
    """Ray Data turns a worker's error into text, so one that a user can act on travels as a result."""

    def __init__(self, stage: Stage, seat: Seat) -> None:
        self._build = functools.cache(lambda: pkgutil.resolve_name(stage.worker)(seat, *stage.arguments))

    def __call__(self, work: pa.Table) -> pa.Table:
        try:
            return work if _ERROR in work.column_names else self._build()(work)
        except (OneShotError, OSError) as error:
            return pa.table({_ERROR: [pickle.dumps(error)]})
