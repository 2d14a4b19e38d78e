"""The losses that the one-shot paper compares CCS with. Each is a sum over one shard of the classes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.nn.ranks import Ranks

_CENTRE_RATE = 0.5


class Sphere(NamedTuple):
    """SphereFace: unit-length rows, and a sample's angle to its own row times `multiple`."""

    multiple: int = 4

    def apply(self, cosines: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """What stands for the own-class cosines, and its derivative by them."""
        angles = cosines.clamp(-1 + 1e-7, 1 - 1e-7).acos()
        turns = (self.multiple * angles / math.pi).floor()
        signs = 1 - 2 * (turns % 2)
        psi = signs * (self.multiple * angles).cos() - 2 * turns
        slopes = signs * self.multiple * (self.multiple * angles).sin() / angles.sin()
        plain = max(5, 1000 / (1 + 0.12 * step))  # it converges only if eased in from the plain cosine
        return (plain * cosines + psi) / (1 + plain), (plain + slopes) / (1 + plain)


class CentreLoss:
    """Equation 7, without its stray minus, for one step. The centres move when the step ends."""

    def __init__(self, centres: Tensor) -> None:
        self._centres = centres
        self._rows: list[Tensor] = []
        self._gaps: list[Tensor] = []

    def gaps(self, features: Tensor, rows: Tensor) -> Tensor:
        """Each feature less its centre, or zeros where another rank holds the class."""
        here = (rows >= 0) & (rows < len(self._centres))
        gaps = torch.zeros_like(features)
        gaps[here] = features[here] - self._centres[rows[here]]
        self._rows.append(rows[here])
        self._gaps.append(gaps[here])
        return gaps

    def move_centres(self) -> None:
        rows = torch.cat(self._rows)
        shares = _CENTRE_RATE / (1 + rows.bincount()[rows, None].to(self._centres.dtype))
        self._centres.index_add_(0, rows, shares * torch.cat(self._gaps))


def squared_gradient_magnitude(
    features: Tensor, weights: Tensor, targets: Tensor, ranks: Ranks
) -> tuple[Tensor, Tensor, Tensor]:
    """SGM: the sum over samples of |p - truth|^2 |feature|^2, and this shard's terms of its gradients.

    Unlike the softmax kernels it holds a logit for each sample and class of the shard.
    """
    logits = features @ weights.T
    chances = (logits - ranks.gather(logits.logsumexp(1)[None]).logsumexp(0)[:, None]).exp()
    errors = chances - (targets[:, None] == torch.arange(len(weights), device=targets.device)).to(chances)
    own_squares, lengths = errors.square().sum(1), features.square().sum(1)
    squares, along = ranks.sum(torch.stack([own_squares, (chances * errors).sum(1)]))
    slopes = 2 * lengths[:, None] * chances * (errors - along[:, None])
    return (
        (squares * lengths).sum(),
        slopes @ weights + 2 * own_squares[:, None] * features,
        slopes.T @ features,
    )
