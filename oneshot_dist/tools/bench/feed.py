"""Runs `bench feed`, which times shards to decoded batches on the device against `read_webdataset`."""

import tempfile
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from oneshot_dist.commands.train.data.assignment import SampleAssignment
from oneshot_dist.commands.train.data.feed import read_batches
from oneshot_dist.commands.train.data.stream import Stream
from oneshot_dist.execution.cluster import cluster_resources
from oneshot_dist.files.images import decode_crop
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.shards.shard_set import Shards
from oneshot_dist.tools.bench.measure import describe, pick_device
from oneshot_dist.tools.bench.shards import SHARD_IMAGES, draw_shards

_PEOPLE = 1000


def compare(images: int | None, batch: int, size: int, device: str) -> dict[str, Any]:
    """Returns the images a second of our reader and of Ray Data's, on generated shards."""
    target, cores = pick_device(device), cluster_resources("cpu").cpus
    with tempfile.TemporaryDirectory() as scratch:
        shards = draw_shards(Location.of(scratch), _PEOPLE, images or 8 * SHARD_IMAGES * cores, size)
        total = shards.manifest.images
        ours = _rate(_by_index(shards, batch, cores, target), total, target)
        baseline = _rate(_by_read_webdataset(shards, batch, target, opencv=False), total, target)
        tuned = _rate(_by_read_webdataset(shards, batch, target, opencv=True), total, target)
    return {
        "unit": "images a second",
        "ours": round(ours),
        "baseline": round(baseline),
        "ratio": round(ours / baseline, 2),
        "baseline_with_opencv": round(tuned),
        "ratio_with_opencv": round(ours / tuned, 2),
        "device": describe(target),
        "cores": cores,
        "images": total,
    }


def _rate(batches: Iterable[Tensor], total: int, device: torch.device) -> float:
    """Returns the images a second over the last three quarters, by when every reader has started."""
    seen, marks = 0, [(0, time.perf_counter())]
    for crops in batches:
        seen += len(crops)
        if seen <= total // 4:
            marks.append((seen, time.perf_counter()))
    if device.type == "cuda":
        torch.cuda.synchronize()
    return (seen - marks[-1][0]) / (time.perf_counter() - marks[-1][1])


def _by_index(shards: Shards, batch_size: int, cores: int, device: torch.device) -> Iterator[Tensor]:
    stream = Stream.over(shards, np.arange(_PEOPLE + 1), seed=0)
    blocks = SampleAssignment([range(stream.epoch_size)], [batch_size]).blocks(0)
    return (batch.crops for batch in read_batches(stream, blocks, batch_size, cores, device))


def _by_read_webdataset(
    shards: Shards, batch_size: int, device: torch.device, opencv: bool
) -> Iterator[Tensor]:
    """Reads with Ray Data's decoder, or with our faster one. It neither shuffles nor verifies checksums."""
    import ray.data

    paths = [(shards.root / shard.tar.path).url for shard in shards.manifest.shards]
    dataset = ray.data.read_webdataset(
        paths, decoder=None if opencv else True, override_num_blocks=len(paths)
    )
    dataset = (
        dataset.map_batches(_decode, batch_size=batch_size)
        if opencv
        else dataset.select_columns(["jpg", "cls"])
    )
    batches = dataset.iter_torch_batches(
        batch_size=batch_size, device=device, prefetch_batches=4, pin_memory=device.type == "cuda"
    )
    return (batch["jpg"] for batch in batches)


def _decode(samples: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {"jpg": np.stack(list(map(decode_crop, samples["jpg"]))), "cls": samples["cls"].astype(np.int64)}
