"""Workers that map Arrow tables, and the stages that name them."""

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import pyarrow as pa


class WorkerResources(NamedTuple):
    """The share of a machine that one worker has."""

    device: str
    threads: int


class Stage(NamedTuple):
    """`worker` is "module:name", built as `name(resources, *arguments)` and then called with Arrow tables.

    Naming it spares the driver the seconds that importing torch takes.
    """

    worker: str
    arguments: tuple[Any, ...]

    def build(self, resources: WorkerResources) -> Callable[[pa.Table], pa.Table]:
        return pkgutil.resolve_name(self.worker)(resources, *self.arguments)


def split_rows(work: pa.Table) -> list[pa.Table]:
    return [work[row : row + 1] for row in range(len(work))]
