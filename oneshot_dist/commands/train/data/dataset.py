"""One worker's hands of a stream, as a Ray Data dataset. Readers never import torch."""

import logging
import time
from functools import lru_cache, partial
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import ray
from ray.data import Dataset, Datasource, ExecutionResources, ReadTask
from ray.data._internal.execution.execution_callback import ExecutionCallback
from ray.data.block import BlockMetadata

from oneshot_dist.commands.train.data.stream import Stream
from oneshot_dist.execution.cluster import this_node


def read_hands(stream: Stream, hands: list[list[range]], cores: int) -> Dataset:
    _quieten_ray_data()
    readers = cores + cores // 2  # each idles about a third of the time, waiting for Ray to give it a task
    # Readers reserve no core, or workers that hold them all would starve their own input and hang.
    # They run beside their worker, so that decoded pixels never cross the network.
    dataset = ray.data.read_datasource(
        _Hands(stream, hands),
        override_num_blocks=len(hands),
        num_cpus=0,
        label_selector=this_node(),
        compute=ray.data.TaskPoolStrategy(size=readers),
    )
    context, options = dataset.context, dataset.context.execution_options
    options.preserve_order = True
    # Left alone, each worker would read ahead into half of the whole object store.
    hand_bytes = sum(map(len, hands[0])) * 3 * stream.shards.manifest.crop_size**2
    options.resource_limits = ExecutionResources.for_limits(
        object_store_memory=2 * (readers + 2) * hand_bytes
    )
    context.target_max_block_size = None  # a hand is already a good size, so it is never copied
    context.custom_execution_callback_classes = [_Rest]
    return dataset


def _quieten_ray_data() -> None:
    """Training draws its own progress bars and reports its own errors."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


class _Rest(ExecutionCallback):
    """Once it has read far enough ahead, Ray Data's scheduler spins, and takes the GIL from training."""

    def on_execution_step(self, executor: Any) -> None:
        time.sleep(0.02)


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
    return [ray.get(stream).read(hand, _reused_array)]


# Touching fresh pages costs half as much as decoding. A process runs one task at a time, and Ray
# has copied a task's block to its object store before the next begins.
_reused_array = lru_cache(maxsize=1)(np.empty)
