"""The samples of all epochs as one numbered sequence, any stretch of which can be read on its own."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from oneshot_dist.store.shards import Shard, Shards, slice_crops
from oneshot_dist.train.roster import LEFT_OUT
from oneshot_dist.vision.decode import decode_crop


@dataclass(frozen=True)
class Stream:
    """Each epoch visits the shards in a new order, and each shard's samples in a new order."""

    shards: Shards
    rows_by_label: np.ndarray
    counts: np.ndarray  # samples that each shard gives to an epoch
    seed: int

    @classmethod
    def over(cls, shards: Shards, rows_by_label: np.ndarray, seed: int) -> "Stream":
        def count(shard: Shard) -> int:
            labels = shard.read_index(shards.root, ["label"])["label"].to_numpy()
            return int(np.count_nonzero(rows_by_label[labels] != LEFT_OUT))

        with ThreadPoolExecutor(16) as pool:
            return cls(shards, rows_by_label, np.array(list(pool.map(count, shards.manifest.shards))), seed)

    @property
    def epoch_size(self) -> int:
        return int(self.counts.sum())

    def read(self, stretches: list[range]) -> pa.Table:
        """Decoded samples: `key`, `row` and `pixels`."""
        total, size = sum(map(len, stretches)), self.shards.manifest.crop_size
        keys, rows = np.empty((2, total), np.int64)
        pixels = np.empty((total, size, size, 3), np.uint8)
        opened: dict[int, tuple[bytes, pa.Table]] = {}
        at = 0
        for number, chosen in (piece for stretch in stretches for piece in self._pieces(stretch)):
            if number not in opened:
                opened[number] = self._open(self.shards.manifest.shards[number])
            tar, index = opened[number][0], opened[number][1].take(chosen)
            keys[at : at + len(index)] = index["key"].to_numpy()
            rows[at : at + len(index)] = self.rows_by_label[index["label"].to_numpy()]
            for jpeg in slice_crops(tar, index):
                pixels[at] = decode_crop(jpeg)
                at += 1
        crops = pa.Array.from_buffers(pa.binary(size * size * 3), total, [None, pa.py_buffer(pixels)])
        return pa.table({"key": keys, "row": rows, "pixels": crops})

    def _open(self, shard: Shard) -> tuple[bytes, pa.Table]:
        index = shard.read_index(self.shards.root, ["key", "label", "offset", "size"])
        used = self.rows_by_label[index["label"].to_numpy()] != LEFT_OUT
        return shard.tar.read(self.shards.root), index.filter(used)

    def _pieces(self, stretch: range) -> Iterator[tuple[int, np.ndarray]]:
        """The shards that hold these positions, each with the samples wanted from it."""
        position = stretch.start
        while position < stretch.stop:
            epoch, within = divmod(position, self.epoch_size)
            order = np.random.default_rng([self.seed, epoch]).permutation(len(self.counts))
            ends = self.counts[order].cumsum()
            place = int(np.searchsorted(ends, within, side="right"))
            number = int(order[place])
            shuffled = np.random.default_rng([self.seed, epoch, number, 1]).permutation(self.counts[number])
            chosen = shuffled[within - (ends[place] - len(shuffled)) :][: stretch.stop - position]
            yield number, chosen
            position += len(chosen)
