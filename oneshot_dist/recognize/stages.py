"""Spreads a model over as many scoring workers as its size needs. It runs in the driver, so no torch."""

import math
from typing import Any

from oneshot_dist.errors import OneShotError
from oneshot_dist.runtime import cluster_resources
from oneshot_dist.store.model import Model
from oneshot_dist.workers import Stage

_USABLE = 0.6  # of a worker's memory; the rest is for the embedder, photos and scores
_SURELY_FITS = 1 << 28


def scoring_stages(
    first: str, arguments: tuple[Any, ...], model: Model, scorers: int | None, device: str
) -> list[Stage]:
    """`first` is built as `Class(seat, model, scorers, *arguments)`, and holds a `Recognizer`."""
    scorers = min(scorers or _scorers_needed(model, device), model.classes)
    later = (
        Stage("oneshot_dist.recognize.recognizer:LaterScorer", (model, number, scorers))
        for number in range(1, scorers)
    )
    return [Stage(first, (model, scorers, *arguments)), *later]


def _scorers_needed(model: Model, device: str) -> int:
    manifest = model.manifest
    tuple_bytes = manifest.spec["ntuple"]["vectors"] * sum(map(len, manifest.tuple_positions))
    size = model.classes * (6 * manifest.dims + tuple_bytes)
    if size < _SURELY_FITS:
        return 1
    cpus, gpus = cluster_resources(device)
    import ray

    room = (
        ray.get(ray.remote(num_gpus=1)(_gpu_bytes).remote())
        if gpus
        else ray.cluster_resources()["memory"] / cpus
    )
    scorers = math.ceil(size / (_USABLE * room))
    if scorers > (gpus or cpus):
        raise OneShotError(
            f"{model.root}: its people take {size / 2**30:.1f} GiB, which needs {scorers} "
            f"{'GPUs' if gpus else 'cores'} with {room / 2**30:.1f} GiB each, and Ray has {gpus or cpus}"
        )
    return scorers


def _gpu_bytes() -> int:
    import torch

    return torch.cuda.mem_get_info()[1]
