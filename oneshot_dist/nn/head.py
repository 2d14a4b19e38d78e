"""A bias-free softmax classifier whose classes are split over the ranks, with its own SGD."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.nn import softmax_chunked
from oneshot_dist.nn.losses import CrossEntropy, Margin, Promotion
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
    sample_rate: float = 1.0  # the share of the classes that take part in a step
    bf16_momentum: bool = False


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
        fused = weights.is_cuda and weights.shape[1] % 8 == 0
        velocity = torch.zeros_like(weights, dtype=torch.bfloat16 if settings.bf16_momentum else None)
        self.rows = ClassRows(weights, velocity, weights.bfloat16() if fused else weights)
        self.decay = weights.new_full((len(weights),), settings.weight_decay)
        self.kernel = kernel or (_triton_kernel() if fused else softmax_chunked.softmax_step)

    def step(self, features: Tensor, labels: Tensor, rate: float, wants_gradient: bool = False) -> HeadStep:
        """Trains on a batch that every rank holds. The ranks' gradients sum to the whole one."""
        update = Update(self, labels[None], rate)
        gradient = update.add(features, wants_gradient)
        return HeadStep(update.losses, gradient)


class Update:
    """One SGD step, whose global batch comes in parts: `labels` is [parts, samples].

    Each part adds its gradient to the velocity, and the last one moves the weights.
    """

    @torch.no_grad()
    def __init__(self, head: ShardedHead, labels: Tensor, rate: float) -> None:
        self._head, self._rate, self._part = head, rate, 0
        self._rows, self._decay, self._targets = head.rows, head.decay, labels - head.share.start
        self.losses: dict[str, Tensor] = {}
        if promotion := head.settings.promotion:
            balance = promotion.balance(head.rows.weights)
            self.losses["up"], self._decay = balance.loss, promotion.add_to(head.decay, balance)
        self.sampled = self._sample()
        self._inverse_norms = None
        if head.settings.margin:
            norms = torch.linalg.vector_norm(self._rows.operands, dim=1, dtype=head.decay.dtype)
            self._inverse_norms = 1 / norms.clamp(min=_TINY)

    @torch.no_grad()
    def add(self, features: Tensor, wants_gradient: bool) -> Tensor | None:
        """Takes the next part. Returns this shard's term of the step's gradient at `features`."""
        ranks, settings, margin = self._head.ranks, self._head.settings, self._head.settings.margin
        features, targets = features.to(self._rows.weights.dtype), self._targets[self._part]
        lengths = features.norm(dim=1, keepdim=True).clamp(min=_TINY)
        directions = features / lengths
        inputs = (margin.scale * directions if margin else features).to(self._rows.operands.dtype)

        own_rows = self._own_rows(targets)
        own_directions = torch.nn.functional.normalize(own_rows, eps=_TINY)
        own_logits, cosines = ranks.sum(torch.stack([inputs * own_rows, directions * own_directions]).sum(2))
        own_logits, own_slopes = margin.apply(cosines) if margin else (own_logits, torch.ones_like(cosines))
        samples = self._targets.numel()
        cross_entropy = CrossEntropy(own_logits, own_slopes, math.log(samples), ranks)
        gradient = self._descend(
            SoftmaxProblem(inputs, targets, cross_entropy.resolve, self._inverse_norms, wants_gradient)
        )
        for name, terms in (("cross_entropy", cross_entropy.losses), ("ccs", -cosines)):
            self.losses[name] = self.losses.get(name, 0) + terms.sum() / samples
        if gradient is None:
            return None

        # CCS (equations 4 and 5) and a margin see only a feature's direction; CCS leaves the weights alone.
        turn = own_directions * (-settings.ccs_weight / samples)
        if margin:
            turn = turn + margin.scale * gradient
        turn = (turn - directions * (turn * directions).sum(1, keepdim=True)) / lengths
        return turn if margin else gradient + turn

    def _descend(self, problem: SoftmaxProblem) -> Tensor | None:
        first, last = self._part == 0, self._part == len(self._targets) - 1
        self._part += 1
        momentum, decay = (self._head.settings.momentum, self._decay) if first else (1.0, 0 * self._decay)
        gradient = self._head.kernel(problem, self._rows, Sgd(self._rate if last else 0.0, momentum, decay))
        if last and self.sampled is not None:
            for whole, part in zip(self._head.rows, self._rows, strict=True):
                whole[self.sampled] = part
        return gradient

    def _sample(self) -> Tensor | None:
        """Narrows the step to the batch's classes and a random share of the others, as Partial FC does."""
        rows, held = self._rows, len(self._rows.weights)
        count = max(math.ceil(self._head.settings.sample_rate * held), self._targets.numel())
        if count >= held:
            return None
        here = (self._targets >= 0) & (self._targets < held)
        priorities = torch.rand(held + 1, device=here.device)  # the last entry takes other shards' targets
        priorities.index_fill_(0, torch.where(here, self._targets, held).flatten(), 2)
        sampled = priorities[:held].topk(count, sorted=False).indices.sort().values
        self._targets = torch.where(here, torch.searchsorted(sampled, self._targets), -1)
        weights = rows.weights[sampled]
        self._rows = ClassRows(weights, rows.velocity[sampled], weights.to(rows.operands.dtype))
        self._decay = self._decay[sampled]
        return sampled

    def _own_rows(self, targets: Tensor) -> Tensor:
        """Each sample's class row, or zeros where another rank holds it."""
        weights = self._rows.weights
        if not len(weights):
            return weights.new_zeros(len(targets), weights.shape[1])
        nearest = targets.clamp(0, len(weights) - 1)
        return self._rows.operands[nearest].to(weights.dtype) * (nearest == targets)[:, None]


def _triton_kernel() -> SoftmaxStep:
    from oneshot_dist.nn import softmax_triton

    return softmax_triton.softmax_step
