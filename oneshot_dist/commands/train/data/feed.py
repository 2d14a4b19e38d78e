"""Batches for one training worker, from Ray Data, or read in place if it has no cores for that."""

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
    keys: Tensor
    rows: Tensor
    crops: Tensor  # [n, size, size, 3] RGB bytes


def read_batches(
    stream: Stream, hands: list[list[range]], batch_size: int, cores: int, device: torch.device
) -> Generator[Batch]:
    """In order. Close it when leaving early, or Ray Data's threads outlive Ray and abort the process."""
    blocks = (
        _from_ray_data(stream, hands, cores) if cores and hands else (stream.read(hand) for hand in hands)
    )
    with closing(blocks):
        pieces = (piece for block in blocks for piece in block.to_batches(batch_size))
        yield from _on_device(pieces, stream.shards.manifest.crop_size, device)


def _on_device(pieces: Iterator[pa.RecordBatch], size: int, device: torch.device) -> Iterator[Batch]:
    """While one batch is in use, a thread stages the next and starts its copy to a GPU."""
    if device.type != "cuda":
        yield from (_in_place(piece, size) for piece in pieces)
        return

    copies = torch.cuda.Stream(device)

    def fetch() -> tuple[Batch, torch.cuda.Event] | None:
        if (piece := next(pieces, None)) is None:
            return None
        with torch.cuda.stream(copies):
            staged = [each.pin_memory() for each in _in_place(piece, size)]
            return Batch(*(each.to(device, non_blocking=True) for each in staged)), copies.record_event()

    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(fetch)
        while fetched := coming.result():
            coming = thread.submit(fetch)
            batch, copied = fetched
            copied.wait()
            for each in batch:
                each.record_stream(torch.cuda.current_stream())
            yield batch


def _from_ray_data(stream: Stream, hands: list[list[range]], cores: int) -> Generator[pa.Table]:
    ensure_ray()  # before anything imports it
    from oneshot_dist.commands.train.data.dataset import read_hands

    blocks = read_hands(stream, hands, cores).iter_batches(batch_size=None, batch_format="pyarrow")
    return (block for block in blocks)


def _in_place(piece: pa.RecordBatch, size: int) -> Batch:
    """Views of Ray's shared memory, which must not be written to."""
    pixels = piece["pixels"]
    block = np.frombuffer(pixels.buffers()[1], np.uint8, (pixels.offset + len(pixels)) * size * size * 3)
    arrays = (
        piece["key"].to_numpy(),
        piece["row"].to_numpy(),
        block.reshape(-1, size, size, 3)[pixels.offset :],
    )
    with warnings.catch_warnings(action="ignore"):  # torch has no read-only tensors, and says so
        return Batch(*map(torch.from_numpy, arrays))
