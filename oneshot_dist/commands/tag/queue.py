"""Orders the files that a run may score, new ones first and then back-fill, and cuts them into blocks."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from oneshot_dist.commands.tag.blocks import with_stored_rows
from oneshot_dist.commands.tag.spill import Spill
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.spec.tag import TagSpec

_BYTES_A_FILE = 1 << 20  # A larger file counts as several, so that even a few videos reach every worker.
_FIRST_BLOCK = {"cpu": 32, "cuda": 256}
_MOST_FILES_A_BLOCK = 16_384
_BLOCK_SECONDS = 20  # A longer block costs the driver less, but a run that is stopped loses more.
_SHORTEST_SECONDS = 0.5
_BLOCKS_A_REPLICA = 4  # at least, in what is left, so that the workers finish together


class Queue:
    """Hands out files up to the run's limits. `files` is how many that is."""

    def __init__(self, results: Results, to_search: Spill, to_rescore: Spill, spec: TagSpec) -> None:
        self._results = results.copy()  # Blocks are made on another thread, while the run commits.
        searched = min(to_search.rows.total(), spec.limit or math.inf)
        rescored = min(to_rescore.rows.total(), spec.backfill, (spec.limit or math.inf) - searched)
        self._sources = (to_search, int(searched), False), (to_rescore, int(rescored), True)
        self.backfill_left = spec.backfill - int(rescored)
        self.files = self._unsent = int(searched + rescored)
        self._block_seconds = min(_BLOCK_SECONDS, spec.commit_seconds / 4)
        self._seconds_a_file: float | None = None

    def total_bytes(self) -> int:
        return sum(int(files["size"].to_numpy().sum()) for _, files, _ in self._tables())

    def record_speed(self, weight: int, seconds: float) -> None:
        """Takes a finished block's weight in files and its seconds, by which later blocks are sized."""
        self._seconds_a_file = max(seconds / weight, 1e-9)

    def blocks(self, device: str, replicas: int) -> Iterator[pa.Table]:
        for bucket, files, rescored in self._tables():
            files = with_stored_rows(self._results, bucket, files, rescored)
            weight_before, start = np.r_[0, file_weights(files).cumsum()], 0
            while start < len(files):
                weight = self._next_weight(device, replicas)
                fitting = np.searchsorted(weight_before, weight_before[start] + weight, "right") - 1 - start
                count = int(np.clip(fitting, 1, _MOST_FILES_A_BLOCK))
                yield files[start : start + count]
                self._unsent, start = self._unsent - count, start + count

    def _next_weight(self, device: str, replicas: int) -> float:
        if self._seconds_a_file is None:
            return _FIRST_BLOCK[device]
        in_time = max(_FIRST_BLOCK[device], self._block_seconds / self._seconds_a_file)
        # Blocks shrink towards the end, though not so far that handing them out is most of the work.
        fair_share = self._unsent / (_BLOCKS_A_REPLICA * replicas)
        return min(in_time, max(fair_share, _SHORTEST_SECONDS / self._seconds_a_file))

    def _tables(self) -> Iterator[tuple[int, pa.Table, bool]]:
        for spill, remaining, rescored in self._sources:
            for bucket in sorted(spill.rows):
                if remaining:
                    files = spill.read(bucket).sort_by("path")[:remaining]
                    remaining -= len(files)
                    yield bucket, files, rescored


def file_weights(files: pa.Table) -> np.ndarray:
    """Returns how many small files each file counts as."""
    return np.maximum(1, files["size"].to_numpy() // _BYTES_A_FILE)
