"""Orders the files that a run may score: new ones first, and then back-fill."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.backfill import Backfill
from oneshot_dist.commands.tag.planning import TagPlan
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.spec.tag import TagSpec

_BYTES_A_FILE = 1 << 20  # Larger files go in smaller batches, so that even a few reach every worker.


class Queue:
    """Hands out files up to the run's limits.

    `files` counts all the files that are known so far to need scoring, even beyond those limits.
    """

    def __init__(self, plan: TagPlan, results: Results, model: Model, spec: TagSpec) -> None:
        self._plan, self._backfill, self._gallery = plan, Backfill(results, model), model.manifest.gallery
        self._remaining, self._backfill_limit = spec.limit or np.inf, spec.backfill
        self.files = plan.pending
        backfills = spec.backfill and any(galleries - {self._gallery} for galleries in plan.galleries)
        self.most_files = min(self._remaining, plan.listed if backfills else plan.pending)

    def tables(self) -> Iterator[pa.Table]:
        for files in self._plan.all_files():
            if len(files := self._take(files, self._remaining)):
                yield files
        self._remaining = min(self._remaining, self._backfill_limit)
        for bucket, galleries in enumerate(self._plan.galleries):
            if galleries - {self._gallery}:
                rows = self._backfill.outdated(bucket, self._plan.files(bucket)["path"])
                self.files += len(rows["path"].unique())
                if len(rows := self._take(rows, self._remaining)):
                    yield self._backfill.with_embeddings(bucket, rows)

    def _take(self, rows: pa.Table, most: float) -> pa.Table:
        bounds = _file_bounds(rows)
        taken = int(min(len(bounds) - 1, most))
        self._remaining -= taken
        return rows[: bounds[taken]]


def in_batches(rows: pa.Table, files: int) -> Iterable[pa.Table]:
    """Splits rows into batches of up to `files` files.

    A file's rows stay together, and a large file, such as a video, gets a batch to itself.
    """
    bounds = _file_bounds(rows)
    cuts, batch_bytes = [0], 0
    for number, size in enumerate(rows["size"].take(bounds[:-1]).to_pylist()):
        if number > cuts[-1] and (number - cuts[-1] == files or batch_bytes + size > files * _BYTES_A_FILE):
            cuts, batch_bytes = [*cuts, number], 0
        batch_bytes += size
    return (rows[bounds[start] : bounds[stop]] for start, stop in pairwise([*cuts, len(bounds) - 1]))


def _file_bounds(rows: pa.Table) -> np.ndarray:
    """Returns the row at which each file starts, and then the number of rows."""
    paths = rows["path"]
    if not len(rows):
        return np.zeros(1, int)
    return np.r_[0, 1 + np.flatnonzero(pc.not_equal(paths[1:], paths[:-1]).to_numpy()), len(rows)]
