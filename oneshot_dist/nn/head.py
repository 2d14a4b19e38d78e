"""A bias-free softmax classifier whose classes are split over the ranks, with its own SGD."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.nn import softmax_chunked
from oneshot_dist.nn.losses import Margin, Promotion
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.nn.softmax_plain import ClassRows, Sgd, SoftmaxProblem

SoftmaxStep = Callable[[SoftmaxProblem, ClassRows, Sgd], Tensor | None]

_TINY = 1e-12


@dataclass(frozen=True)
class HeadSettings:
    momentum: float = 0.9
    weight_decay: float = 0.0
    ccs_weight: float = 0.0  # lambda of equation 1
    margin: Margin | None = None
    promotion: Promotion | None = None


class HeadStep(NamedTuple):
    losses: dict[str, Tensor]  # unweighted terms, as means over the global batch
    feature_gradient: Tensor | None


class ShardedHead:
    """Holds `weights`, the rows `ranks.share(classes)`. Every rank must take each step together."""

    def __init__(
        self,
        weights: Tensor,
        classes: int,
        ranks: Ranks,
        settings: HeadSettings,
        kernel: SoftmaxStep | None = None,
    ) -> None:
        self.ranks, self.settings, self.share = ranks, settings, ranks.share(classes)
        operands = weights.bfloat16() if weights.is_cuda else weights
        self.rows = ClassRows(weights, torch.zeros_like(weights), operands)
        self.rate = weights.new_zeros(())
        self._decay = weights.new_full((len(weights),), settings.weight_decay)
        self._kernel = kernel or _fastest_kernel(weights.device)

    def step(self, features: Tensor, labels: Tensor) -> HeadStep:
        """Trains on every rank's own samples. The gradient is that of the global mean loss."""
        losses, gradient = self.step_together(self.ranks.gather(features), self.ranks.gather(labels), True)
        assert gradient is not None
        return HeadStep(losses, self.ranks.sum_and_split(gradient))

    @torch.no_grad()
    def step_together(self, features: Tensor, labels: Tensor, wants_gradient: bool = False) -> HeadStep:
        """Trains on a batch that every rank holds. The ranks' gradients sum to the whole one."""
        margin, promotion = self.settings.margin, self.settings.promotion
        weights, operands = self.rows.weights, self.rows.operands
        features, targets = features.to(weights.dtype), labels - self.share.start
        lengths = features.norm(dim=1, keepdim=True).clamp(min=_TINY)
        directions = features / lengths
        inputs = (margin.scale * directions if margin else features).to(operands.dtype)

        own_rows = self._own_rows(targets)
        own_directions = torch.nn.functional.normalize(own_rows, eps=_TINY)
        own_terms = torch.stack([(inputs * own_rows).sum(1), (directions * own_directions).sum(1)])
        own_logits, cosines = self.ranks.sum(own_terms)
        own_logits, own_slopes = margin.apply(cosines) if margin else (own_logits, torch.ones_like(cosines))
        cross_entropy = _CrossEntropy(own_logits, own_slopes, self.ranks)

        losses, decay = {"ccs": -cosines.mean()}, self._decay
        if promotion:
            balance = promotion.balance(weights)
            losses["up"], decay = balance.loss, promotion.add_to(decay, balance)
        inverse_norms = None
        if margin:
            inverse_norms = 1 / torch.linalg.vector_norm(operands, dim=1, dtype=weights.dtype).clamp(
                min=_TINY
            )
        problem = SoftmaxProblem(inputs, targets, cross_entropy.resolve, inverse_norms, wants_gradient)
        gradient = self._kernel(problem, self.rows, Sgd(self.rate, self.settings.momentum, decay))
        losses["cross_entropy"] = cross_entropy.losses.mean()
        if gradient is None:
            return HeadStep(losses, None)

        # CCS (equations 4 and 5) and a margin see only a feature's direction; CCS leaves the weights alone.
        turn = own_directions * (-self.settings.ccs_weight / len(features))
        if margin:
            turn = turn + margin.scale * gradient
        turn = (turn - directions * (turn * directions).sum(1, keepdim=True)) / lengths
        return HeadStep(losses, turn if margin else gradient + turn)

    def _own_rows(self, targets: Tensor) -> Tensor:
        """Each sample's class row, or zeros where another rank holds it."""
        weights = self.rows.weights
        if not len(weights):
            return weights.new_zeros(len(targets), weights.shape[1])
        nearest = targets.clamp(0, len(weights) - 1)
        return self.rows.operands[nearest].to(weights.dtype) * (nearest == targets)[:, None]


class _CrossEntropy:
    """Equations 2 and 3, from each sample's own logit and one number from each shard."""

    def __init__(self, own_logits: Tensor, own_slopes: Tensor, ranks: Ranks) -> None:
        self._own_logits, self._own_slopes, self._ranks = own_logits, own_slopes, ranks
        self.losses = torch.empty_like(own_logits)

    def resolve(self, samples: slice, shard_rivals: Tensor) -> tuple[Tensor, Tensor]:
        rivals = self._ranks.gather(shard_rivals[None]).logsumexp(0)
        total = rivals.logaddexp(self._own_logits[samples])
        self.losses[samples] = total - self._own_logits[samples]
        shift = total + math.log(len(self.losses))  # the loss is a mean
        # p - 1 is minus the rivals' share, which keeps its precision when p is nearly 1.
        return shift, -(rivals - shift).exp() * self._own_slopes[samples]


def _fastest_kernel(device: torch.device) -> SoftmaxStep:
    if device.type != "cuda":
        return softmax_chunked.softmax_step
    from oneshot_dist.nn import softmax_triton

    return softmax_triton.softmax_step
