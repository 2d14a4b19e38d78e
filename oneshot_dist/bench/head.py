"""`bench head`: loss, feature gradient and SGD update of a softmax head, on random features."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oneshot_dist.bench.measure import describe, measure_apart, pick_device, side_by_side
from oneshot_dist.nn.head import HeadSettings, ShardedHead
from oneshot_dist.nn.ranks import Ranks

_RATE, _MOMENTUM, _DECAY = 0.1, 0.9, 5e-4


class Shape(NamedTuple):
    classes: int
    batch: int
    dims: int

    def inputs(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        weights = torch.empty(self.classes, self.dims, device=device).normal_(std=0.01)
        features = torch.randn(self.batch, self.dims, device=device)
        return weights, features, torch.randint(self.classes, (self.batch,), device=device)


def compare(classes: int, batch: int, dims: int, steps: int | None, device: str) -> dict[str, Any]:
    shape, place = Shape(classes, batch, dims), pick_device(device)
    steps = steps or (20 if place.type == "cuda" else 3)
    ours, baseline = (measure_apart(partial(make, shape), place, steps) for make in (fused_step, dense_step))
    return side_by_side(ours, baseline) | {"device": describe(place), **shape._asdict()}


def fused_step(shape: Shape, device: torch.device) -> Callable[[], object]:
    weights, features, labels = shape.inputs(device)
    head = ShardedHead(weights, shape.classes, Ranks(), HeadSettings(_MOMENTUM, _DECAY))
    head.rate.fill_(_RATE)
    return lambda: head.step(features, labels)


def dense_step(shape: Shape, device: torch.device) -> Callable[[], object]:
    """Dense logits and gradient, with fused SGD. Like ours, fp32 on a CPU and bf16 products on a GPU."""
    weights, features, labels = shape.inputs(device)
    weights.requires_grad_(), features.requires_grad_()
    optimizer = torch.optim.SGD([weights], _RATE, _MOMENTUM, weight_decay=_DECAY, fused=True)

    def step() -> None:
        weights.grad = features.grad = None
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss = torch.nn.functional.cross_entropy(features @ weights.T, labels)
        loss.backward()
        optimizer.step()

    return step
