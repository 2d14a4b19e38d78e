"""The losses that the one-shot paper compares CCS with. Each is a sum over one shard of the classes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.nn.ranks import Ranks

_CENTRE_RATE = 0.5


class Sphere(NamedTuple):
    """SphereFace's margin: rows have unit length, and the angle to the target is multiplied by `multiple`."""

    multiple: int = 4

    def apply(self, cosines: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Returns what replaces the target classes' cosines, and its derivative by those cosines."""
        angles = cosines.clamp(-1 + 1e-7, 1 - 1e-7).acos()
        turns = (self.multiple * angles / math.pi).floor()
        signs = 1 - 2 * (turns % 2)
        psi = signs * (self.multiple * angles).cos() - 2 * turns
        psi_grads = signs * self.multiple * (self.multiple * angles).sin() / angles.sin()
        plain = max(5, 1000 / (1 + 0.12 * step))  # it converges only if eased in from the plain cosine
        return (plain * cosines + psi) / (1 + plain), (plain + psi_grads) / (1 + plain)


class CentreLoss:
    """Computes equation 7, without its stray minus, for one step. The centres move when the step ends."""

    def __init__(self, centres: Tensor) -> None:
        self._centres = centres
        self._rows: list[Tensor] = []
        self._gaps: list[Tensor] = []

    def gaps(self, features: Tensor, rows: Tensor) -> Tensor:
        """Returns each feature less its class's centre, or zeros where another rank holds the class."""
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
    """Returns the SGM loss, and this shard's terms of its gradients at the features and at the weights.

    The loss is the sum over samples of |p - truth|^2 |feature|^2.

    Unlike the softmax kernels it holds a logit for each sample and class of the shard.
    """
    logits = features @ weights.T
    probabilities = (logits - ranks.gather(logits.logsumexp(1)[None]).logsumexp(0)[:, None]).exp()
    is_target = targets[:, None] == torch.arange(len(weights), device=targets.device)
    errors = probabilities - is_target.to(probabilities)
    shard_squares, lengths = errors.square().sum(1), features.square().sum(1)
    squares, along = ranks.sum(torch.stack([shard_squares, (probabilities * errors).sum(1)]))
    logit_grads = 2 * lengths[:, None] * probabilities * (errors - along[:, None])
    feature_grads = logit_grads @ weights + 2 * shard_squares[:, None] * features
    return (squares * lengths).sum(), feature_grads, logit_grads.T @ features
