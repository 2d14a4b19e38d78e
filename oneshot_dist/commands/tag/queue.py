"""The files that a run may score, in order: new ones, and then back-fill."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.backfill import Backfill
from oneshot_dist.commands.tag.planning import TagPlan
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.spec import TagSpec

_BYTES_A_FILE = 1 << 20  # a batch of larger files has fewer, so that a few still reach every worker


class Queue:
    """`files` counts all that are due, so far as is known, whether or not this run may take them."""

    def __init__(self, plan: TagPlan, results: Results, model: Model, spec: TagSpec) -> None:
        self._agenda, self._backfill, self._gallery = plan, Backfill(results, model), model.manifest.gallery
        self._room, self._backfill_room = spec.limit or np.inf, spec.backfill
        self.files = plan.pending
        backfills = spec.backfill and any(each - {self._gallery} for each in plan.galleries)
        self.most_files = min(self._room, plan.listed if backfills else plan.pending)

    def tables(self) -> Iterator[pa.Table]:
        for files in self._agenda.all_files():
            if len(files := self._take(files, self._room)):
                yield files
        self._room = min(self._room, self._backfill_room)
        for bucket, galleries in enumerate(self._agenda.galleries):
            if galleries - {self._gallery}:
                rows = self._backfill.outdated(bucket, self._agenda.files(bucket)["path"])
                self.files += len(rows["path"].unique())
                if len(rows := self._take(rows, self._room)):
                    yield self._backfill.with_embeddings(bucket, rows)

    def _take(self, rows: pa.Table, most: float) -> pa.Table:
        bounds = _file_bounds(rows)
        taken = int(min(len(bounds) - 1, most))
        self._room -= taken
        return rows[: bounds[taken]]


def in_batches(rows: pa.Table, files: int) -> Iterable[pa.Table]:
    """A file's rows are never parted, and a large file, such as a video, goes on its own."""
    bounds = _file_bounds(rows)
    cuts, held = [0], 0
    for number, size in enumerate(rows["size"].take(bounds[:-1]).to_pylist()):
        if number > cuts[-1] and (number - cuts[-1] == files or held + size > files * _BYTES_A_FILE):
            cuts, held = [*cuts, number], 0
        held += size
    return (rows[bounds[start] : bounds[stop]] for start, stop in pairwise([*cuts, len(bounds) - 1]))


def _file_bounds(rows: pa.Table) -> np.ndarray:
    paths = rows["path"]
    if not len(rows):
        return np.zeros(1, int)
    return np.r_[0, 1 + np.flatnonzero(pc.not_equal(paths[1:], paths[:-1]).to_numpy()), len(rows)]
