"""Supplies one training worker with batches of decoded crops, on its device."""

import warnings
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from oneshot_dist.commands.train.data.stream import Stream
from oneshot_dist.execution.cluster import ensure_ray


class Batch(NamedTuple):
    keys: Tensor  # each photo's key in the shards
    labels: Tensor  # each photo's class, or STRANGER
    crops: Tensor  # [n, size, size, 3] RGB bytes


def read_batches(
    stream: Stream, blocks: list[list[range]], batch_size: int, cores: int, device: torch.device
) -> Generator[Batch]:
    """Yields the batches of these blocks in order, read by Ray Data or, if `cores` is 0, by this process.

    Close the generator when leaving early, or Ray Data's threads outlive Ray and abort the process.
    """
    with closing(_read_tables(stream, blocks, cores)) as tables:
        record_batches = (record_batch for table in tables for record_batch in table.to_batches(batch_size))
        yield from _on_device(record_batches, stream.shards.manifest.crop_size, device)


def _on_device(record_batches: Iterator[pa.RecordBatch], size: int, device: torch.device) -> Iterator[Batch]:
    """Yields batches on `device`. For a GPU, a thread pins and copies the next while one is in use."""
    if device.type != "cuda":
        yield from (_as_batch(record_batch, size) for record_batch in record_batches)
        return

    copies = torch.cuda.Stream(device)

    def fetch() -> tuple[Batch, torch.cuda.Event] | None:
        if (record_batch := next(record_batches, None)) is None:
            return None
        with torch.cuda.stream(copies):
            staged = [tensor.pin_memory() for tensor in _as_batch(record_batch, size)]
            return Batch(*(tensor.to(device, non_blocking=True) for tensor in staged)), copies.record_event()

    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(fetch)
        while fetched := pending.result():
            pending = thread.submit(fetch)
            batch, copied = fetched
            copied.wait()
            for tensor in batch:
                tensor.record_stream(torch.cuda.current_stream())
            yield batch


def _read_tables(stream: Stream, blocks: list[list[range]], cores: int) -> Generator[pa.Table]:
    if not (cores and blocks):
        return (stream.read(block) for block in blocks)
    ensure_ray()  # This must run before anything imports Ray.
    from oneshot_dist.commands.train.data.dataset import read_blocks

    tables = read_blocks(stream, blocks, cores).iter_batches(batch_size=None, batch_format="pyarrow")
    return (table for table in tables)


def _as_batch(record_batch: pa.RecordBatch, size: int) -> Batch:
    """Wraps the columns without copying. They may lie in Ray's shared memory, so never write to them."""
    pixels = record_batch["pixels"]
    flat = np.frombuffer(pixels.buffers()[1], np.uint8, (pixels.offset + len(pixels)) * size * size * 3)
    crops = flat.reshape(-1, size, size, 3)[pixels.offset :]
    arrays = record_batch["key"].to_numpy(), record_batch["row"].to_numpy(), crops
    with warnings.catch_warnings(action="ignore"):  # PyTorch warns that it has no read-only tensors.
        return Batch(*map(torch.from_numpy, arrays))
