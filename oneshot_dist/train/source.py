"""One worker's hands of a stream, as a Ray Data dataset. Readers never import torch."""

from functools import partial
from typing import Any

import cv2
import pyarrow as pa
import ray
from ray.data import Dataset, Datasource, ReadTask
from ray.data.block import BlockMetadata

from oneshot_dist.train.stream import Stream


def read_hands(stream: Stream, hands: list[list[range]], readers: int) -> Dataset:
    # Half a core each: the training workers reserve the other halves.
    dataset = ray.data.read_datasource(
        _Hands(stream, hands),
        override_num_blocks=len(hands),
        num_cpus=0.5,
        compute=ray.data.TaskPoolStrategy(size=readers),
    )
    dataset.context.execution_options.preserve_order = True
    dataset.context.target_max_block_size = None  # a hand is already a good size, so it is never copied
    return dataset


class _Hands(Datasource):
    def __init__(self, stream: Stream, hands: list[list[range]]) -> None:
        super().__init__()
        self._stream, self._hands = ray.put(stream), hands
        self._sample_bytes = 3 * stream.shards.manifest.crop_size**2

    def estimate_inmemory_data_size(self) -> None:
        return None  # given a size, Ray would split the hands into smaller blocks

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        counts = (sum(map(len, hand)) for hand in self._hands)
        return [
            ReadTask(
                partial(_read, self._stream, hand),
                BlockMetadata(count, count * self._sample_bytes, None, None),
            )
            for hand, count in zip(self._hands, counts, strict=True)
        ]


def _read(stream: ray.ObjectRef, hand: list[range]) -> list[pa.Table]:
    cv2.setNumThreads(1)
    return [ray.get(stream).read(hand)]
