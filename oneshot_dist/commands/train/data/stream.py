"""The samples of all epochs as one numbered sequence, any stretch of which can be read on its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
    row: int
    image: bytes | memoryview


@dataclass(frozen=True)
class Stream:
    """Each epoch visits the shards in a new order, and each shard's samples in a new order."""

    shards: Shards
    rows_by_label: np.ndarray
    seed: int
    own_counts: np.ndarray  # samples that each shard holds
    # Oversampled photos are kept here and shared out over the shards, so that copies do not bunch up.
    repeated: list[_Sample]
    copies: np.ndarray  # places in `repeated`

    @classmethod
    def over(
        cls, shards: Shards, rows_by_label: np.ndarray, seed: int, repeats: np.ndarray | None = None
    ) -> Stream:
        """`repeats` is how often an epoch uses each class's photos; else once."""

        def survey(shard: Shard) -> tuple[int, list[_Sample]]:
            index = _used_rows(shards, shard, rows_by_label)
            again = [] if repeats is None else index.filter(repeats[index["row"].to_numpy()] > 1).to_pylist()
            tar = shards.root / shard.tar.path
            return len(index), [
                _Sample(each["key"], each["row"], tar.read_range(each["offset"], each["size"]))
                for each in again
            ]

        counts, found = zip(*map_threaded(survey, shards.manifest.shards), strict=True)
        repeated = [sample for samples in found for sample in samples]
        extra = [] if repeats is None else [repeats[sample.row] - 1 for sample in repeated]
        copies = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(repeated)), extra))
        return cls(shards, rows_by_label, seed, np.array(counts), repeated, copies)

    @property
    def epoch_size(self) -> int:
        return int(self.own_counts.sum()) + len(self.copies)

    def read(self, stretches: list[range], allocate: Callable[..., np.ndarray] = np.empty) -> pa.Table:
        """Decoded samples: `key`, `row` and `pixels`, which lie in an array from `allocate`."""
        opened: dict[int, list[_Sample]] = {}
        samples: list[_Sample] = []
        for number, chosen in (piece for stretch in stretches for piece in self._pieces(stretch)):
            if number not in opened:
                opened[number] = self._open(number)
            samples += map(opened[number].__getitem__, chosen.tolist())
        keys, rows, images = zip(*samples, strict=True)
        size = self.shards.manifest.crop_size
        pixels = allocate((len(samples), size, size, 3), np.uint8)
        for at, image in enumerate(images):
            pixels[at] = decode_crop(image)
        crops = pa.Array.from_buffers(pa.binary(size * size * 3), len(samples), [None, pa.py_buffer(pixels)])
        return pa.table({"key": pa.array(keys), "row": pa.array(rows), "pixels": crops})

    def _copy_bounds(self) -> np.ndarray:
        return np.append(0, self.own_counts.cumsum()) * len(self.copies) // self.own_counts.sum()

    def _open(self, number: int) -> list[_Sample]:
        shard = self.shards.manifest.shards[number]
        index = _used_rows(self.shards, shard, self.rows_by_label)
        images = slice_crops(shard.tar.read(self.shards.root), index)
        copies = self.copies[slice(*self._copy_bounds()[number : number + 2])]
        own = map(_Sample, index["key"].to_pylist(), index["row"].to_pylist(), images, strict=False)
        return [*own, *map(self.repeated.__getitem__, copies)]

    def _pieces(self, stretch: range) -> Iterator[tuple[int, np.ndarray]]:
        """The shards that hold these positions, each with the samples wanted from it."""
        position, counts = stretch.start, self.own_counts + np.diff(self._copy_bounds())
        while position < stretch.stop:
            epoch, within = divmod(position, self.epoch_size)
            order = np.random.default_rng([self.seed, epoch]).permutation(len(counts))
            ends = counts[order].cumsum()
            place = int(np.searchsorted(ends, within, side="right"))
            number = int(order[place])
            shuffled = np.random.default_rng([self.seed, epoch, number, 1]).permutation(counts[number])
            chosen = shuffled[within - (ends[place] - len(shuffled)) :][: stretch.stop - position]
            yield number, chosen
            position += len(chosen)


def _used_rows(shards: Shards, shard: Shard, rows_by_label: np.ndarray) -> pa.Table:
    index = shard.read_index(shards.root, ["key", "label", "offset", "size"])
    labels, people = index["label"].to_numpy(), len(rows_by_label) - 1
    if len(wrong := labels[(labels < STRANGER) | (labels >= people)]):
        raise OneShotError(
            f"{shards.root / shard.index.path}: label {wrong[0]} is out of range for {people} people"
        )
    rows = rows_by_label[labels]
    return index.append_column("row", pa.array(rows)).filter(rows != LEFT_OUT)
