"""One worker's blocks of the sample stream, as a Ray Data dataset. The readers never import torch."""

import logging
from functools import lru_cache, partial
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import ray
from ray.data import Dataset, Datasource, ExecutionResources, ReadTask
from ray.data.block import BlockMetadata

from oneshot_dist.commands.train.data.stream import Stream
from oneshot_dist.execution.cluster import this_node
from oneshot_dist.execution.ray_compat import pause_scheduler

# Touching fresh pages costs half as much as decoding. The array can be used again because a process runs
# one task at a time, and Ray has copied a task's block to its object store before the next begins.
_reused_array = lru_cache(maxsize=1)(np.empty)


def read_blocks(stream: Stream, blocks: list[list[range]], cores: int) -> Dataset:
    """Returns the decoded samples in order. A block is some ranges of the stream, which one task reads."""
    _quieten_ray_data()
    readers = cores + cores // 2  # A reader idles about a third of the time, waiting for its next task.
    # Readers reserve no core, or workers that hold them all would starve their own input and hang.
    # They run beside their worker, so that decoded pixels never cross the network.
    dataset = ray.data.read_datasource(
        _Blocks(stream, blocks),
        override_num_blocks=len(blocks),
        num_cpus=0,
        label_selector=this_node(),
        compute=ray.data.TaskPoolStrategy(size=readers),
    )
    options = dataset.context.execution_options
    options.preserve_order = True
    # Left alone, each worker would read ahead into half of the whole object store.
    read_ahead_bytes = 2 * (readers + 2) * _metadata(stream, blocks[0]).size_bytes
    options.resource_limits = ExecutionResources.for_limits(object_store_memory=read_ahead_bytes)
    dataset.context.target_max_block_size = None  # A block is already a good size, so it is never copied.
    pause_scheduler(dataset.context)
    return dataset


def _quieten_ray_data() -> None:
    """Training draws its own progress bars and reports its own errors."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)


class _Blocks(Datasource):
    def __init__(self, stream: Stream, blocks: list[list[range]]) -> None:
        super().__init__()
        shared = ray.put(stream)
        self._tasks = [ReadTask(partial(_read, shared, block), _metadata(stream, block)) for block in blocks]

    def estimate_inmemory_data_size(self) -> None:
        return None  # Given a size, Ray would split the blocks into smaller ones.

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        return list(self._tasks)


def _metadata(stream: Stream, block: list[range]) -> BlockMetadata:
    samples = sum(map(len, block))
    return BlockMetadata(samples, samples * 3 * stream.shards.manifest.crop_size**2, None, None)


def _read(stream: ray.ObjectRef, block: list[range]) -> list[pa.Table]:
    cv2.setNumThreads(1)
    return [ray.get(stream).read(block, _reused_array)]
