"""`bench head`: loss, feature gradient and SGD update of a softmax head, on random features.

With no margin the baseline is plain PyTorch. With one it is Partial FC, which always has one.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from oneshot_dist.nn.head import HeadSettings, ShardedHead
from oneshot_dist.nn.losses import Margin
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.tools.bench.measure import describe, measure_apart, pick_device, side_by_side
from oneshot_dist.tools.bench.partial_fc import PartialFc

_RATE, _MOMENTUM, _DECAY = 0.1, 0.9, 5e-4
_ARCFACE = Margin(64, angular=0.5)


class Case(NamedTuple):
    classes: int
    batch: int
    dims: int
    margin: bool

    def inputs(self, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        weights = torch.empty(self.classes, self.dims, device=device).normal_(std=0.01)
        features = torch.randn(self.batch, self.dims, device=device)
        return weights, features, torch.randint(self.classes, (self.batch,), device=device)


def compare(steps: int | None, device: str, **sizes: Any) -> dict[str, Any]:
    case, place = Case(**sizes), pick_device(device)
    steps = steps or (20 if place.type == "cuda" else 3)
    ours, baseline = (measure_apart(partial(make, case), place, steps) for make in (fused_step, dense_step))
    against = "Partial FC, tuned" if case.margin else "plain PyTorch"
    return side_by_side(ours, baseline) | {"against": against, "device": describe(place), **case._asdict()}


def fused_step(case: Case, device: torch.device) -> Callable[[], object]:
    weights, features, labels = case.inputs(device)
    settings = HeadSettings(_MOMENTUM, _DECAY, margin=_ARCFACE if case.margin else None)
    head = ShardedHead(weights, case.classes, Ranks(), settings)
    return lambda: head.step(features, labels, _RATE, wants_gradient=True)


def dense_step(case: Case, device: torch.device) -> Callable[[], object]:
    """Returns the baseline's step, which has dense logits, a dense gradient and fused SGD.

    Like ours, it uses fp32 on a CPU and 16-bit products on a GPU.
    """
    weights, features, labels = case.inputs(device)
    features.requires_grad_()
    peer = PartialFc(weights, _ARCFACE)
    optimizer = torch.optim.SGD(peer.parameters(), _RATE, _MOMENTUM, weight_decay=_DECAY, fused=True)

    def plain(features: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            return torch.nn.functional.cross_entropy(features @ peer.weights.T, labels)

    def step() -> None:
        peer.weights.grad = features.grad = None
        (peer if case.margin else plain)(features, labels).backward()
        optimizer.step()

    return step
