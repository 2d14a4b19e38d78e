"""Numbers the samples of all epochs as one sequence, any range of which can be read independently."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from oneshot_dist.commands.train.class_layout import LEFT_OUT
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.images import decode_crop
from oneshot_dist.files.storage import map_threaded
from oneshot_dist.formats.shards.shard_set import STRANGER, Shard, Shards, slice_crops


class _Sample(NamedTuple):
    key: int
    row: int  # the class
    image: bytes | memoryview


@dataclass(frozen=True)
class Stream:
    """A shuffled sequence of the shards' samples, which depends only on the seed.

    Each epoch visits the shards in a new order, and each shard's samples in a new order.
    """

    shards: Shards
    rows_by_label: np.ndarray
    seed: int
    shard_counts: np.ndarray  # samples that each shard holds
    # Oversampled photos are kept here and shared out over the shards, so that copies do not bunch up.
    repeated: list[_Sample]
    copies: np.ndarray  # an index into `repeated` for each extra copy

    @classmethod
    def over(
        cls, shards: Shards, rows_by_label: np.ndarray, seed: int, repeats: np.ndarray | None = None
    ) -> Stream:
        """Builds a stream of the samples whose labels `rows_by_label` does not leave out.

        `repeats` says how often an epoch uses each class's photos. The default is once.
        """

        def scan(shard: Shard) -> tuple[int, list[_Sample]]:
            index = _used_rows(shards, shard, rows_by_label)
            if repeats is None:
                return len(index), []
            oversampled = index.filter(repeats[index["row"].to_numpy()] > 1).to_pylist()
            tar = shards.root / shard.tar.path
            return len(index), [
                _Sample(entry["key"], entry["row"], tar.read_range(entry["offset"], entry["size"]))
                for entry in oversampled
            ]

        counts, found = zip(*map_threaded(scan, shards.manifest.shards), strict=True)
        repeated = [sample for samples in found for sample in samples]
        extra = [] if repeats is None else [repeats[sample.row] - 1 for sample in repeated]
        copies = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(repeated)), extra))
        return cls(shards, rows_by_label, seed, np.array(counts), repeated, copies)

    @property
    def epoch_size(self) -> int:
        return int(self.shard_counts.sum()) + len(self.copies)

    def read(self, sample_ranges: list[range], allocate: Callable[..., np.ndarray] = np.empty) -> pa.Table:
        """Decodes these positions to a table of `key`, `row` (the class) and `pixels`.

        The pixels lie in an array that `allocate` supplies, so that a caller can reuse its memory.
        """
        loaded: dict[int, list[_Sample]] = {}
        samples: list[_Sample] = []
        for number, chosen in chain.from_iterable(map(self._locate, sample_ranges)):
            if number not in loaded:
                loaded[number] = self._load_shard(number)
            samples += map(loaded[number].__getitem__, chosen.tolist())
        keys, rows, images = zip(*samples, strict=True)
        size = self.shards.manifest.crop_size
        pixels = allocate((len(samples), size, size, 3), np.uint8)
        for at, image in enumerate(images):
            pixels[at] = decode_crop(image)
        crops = pa.Array.from_buffers(pa.binary(size * size * 3), len(samples), [None, pa.py_buffer(pixels)])
        return pa.table({"key": pa.array(keys), "row": pa.array(rows), "pixels": crops})

    def _copy_bounds(self) -> np.ndarray:
        """Returns where each shard's part of `copies` starts, and where the last part ends."""
        return np.append(0, self.shard_counts.cumsum()) * len(self.copies) // self.shard_counts.sum()

    def _load_shard(self, number: int) -> list[_Sample]:
        shard = self.shards.manifest.shards[number]
        index = _used_rows(self.shards, shard, self.rows_by_label)
        images = slice_crops(shard.tar.read(self.shards.root), index)
        copies = self.copies[slice(*self._copy_bounds()[number : number + 2])]
        samples = map(_Sample, index["key"].to_pylist(), index["row"].to_pylist(), images, strict=False)
        return [*samples, *map(self.repeated.__getitem__, copies)]

    def _locate(self, sample_range: range) -> Iterator[tuple[int, np.ndarray]]:
        """Yields the number of each shard that holds these positions, and the samples wanted from it."""
        position, counts = sample_range.start, self.shard_counts + np.diff(self._copy_bounds())
        while position < sample_range.stop:
            epoch, within = divmod(position, self.epoch_size)
            order = np.random.default_rng([self.seed, epoch]).permutation(len(counts))
            ends = counts[order].cumsum()
            place = int(np.searchsorted(ends, within, side="right"))
            number = int(order[place])
            shuffled = np.random.default_rng([self.seed, epoch, number, 1]).permutation(counts[number])
            chosen = shuffled[within - (ends[place] - len(shuffled)) :][: sample_range.stop - position]
            yield number, chosen
            position += len(chosen)


def _used_rows(shards: Shards, shard: Shard, rows_by_label: np.ndarray) -> pa.Table:
    """Reads a shard's index, adds each sample's class as `row`, and drops the samples that are left out."""
    index = shard.read_index(shards.root, ["key", "label", "offset", "size"])
    labels, people = index["label"].to_numpy(), len(rows_by_label) - 1
    if len(wrong := labels[(labels < STRANGER) | (labels >= people)]):
        raise OneShotError(
            f"{shards.root / shard.index.path}: label {wrong[0]} is out of range for {people} people"
        )
    rows = rows_by_label[labels]
    return index.append_column("row", pa.array(rows)).filter(rows != LEFT_OUT)
