"""A bias-free softmax classifier whose classes are split over the ranks, and which applies SGD itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.nn import softmax_chunked
from oneshot_dist.nn.baseline_losses import CentreLoss, Sphere, squared_gradient_magnitude
from oneshot_dist.nn.losses import CrossEntropy, Margin, NormPrior
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.nn.softmax_plain import ClassRows, Sgd, SoftmaxProblem

SoftmaxStep = Callable[[SoftmaxProblem, ClassRows, Sgd], Tensor | None]

_TINY = 1e-12


@dataclass(frozen=True)
class HeadSettings:
    momentum: float = 0.9
    weight_decay: float = 0.0
    ccs_weight: float = 0.0  # of the classification vector-centred cosine similarity (CCS) loss
    margin: Margin | Sphere | None = None
    priors: tuple[NormPrior, ...] = ()
    centre_weight: float = 0.0
    sgm_weight: float = 0.0
    sample_rate: float = 1.0  # the share of the classes that take part in a step
    bf16_momentum: bool = False


class HeadStep(NamedTuple):
    losses: dict[str, Tensor]  # unweighted terms, as means over the global batch
    feature_gradient: Tensor | None


class ShardedHead:
    """Holds this rank's class rows, which are `ranks.share(classes)`. All ranks must step together."""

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
        self.centres = torch.zeros_like(weights) if settings.centre_weight else None

    def state(self) -> dict[str, Tensor]:
        """Returns the tensors that a checkpoint must keep. Each has a row for each class of this shard."""
        state = {"weights": self.rows.weights, "velocity": self.rows.velocity}
        return state if self.centres is None else state | {"centres": self.centres}

    def step(self, features: Tensor, labels: Tensor, rate: float, wants_gradient: bool = False) -> HeadStep:
        """Trains on a batch that every rank holds. The ranks' feature gradients sum to the whole gradient."""
        update = Update(self, labels[None], rate)
        gradient = update.add(features, wants_gradient)
        return HeadStep(update.losses, gradient)


class Update:
    """One SGD step, whose global batch comes in parts: `labels` is [parts, samples].

    Each part adds its gradient to the velocity, and the last one moves the weights.
    """

    @torch.no_grad()
    def __init__(self, head: ShardedHead, labels: Tensor, rate: float, step: int = 0) -> None:
        self._head, self._rate, self._step, self._part = head, rate, step, 0
        self._rows, self._decay = head.rows, head.decay
        self._targets = self._shard_targets = labels - head.share.start
        self.losses: dict[str, Tensor] = {}
        for prior in head.settings.priors:
            self.losses[prior.name], decay = prior(torch.linalg.vector_norm(head.rows.weights, dim=1) ** 2)
            self._decay = self._decay + decay
        self.sampled = self._sample()
        self._centre_loss = None if head.centres is None else CentreLoss(head.centres)
        self._inverse_norms = None
        if head.settings.margin:
            norms = torch.linalg.vector_norm(self._rows.operands, dim=1, dtype=head.decay.dtype)
            self._inverse_norms = 1 / norms.clamp(min=_TINY)

    @torch.no_grad()
    def add(self, features: Tensor, wants_gradient: bool) -> Tensor | None:
        """Trains on the batch's next part, and returns this shard's term of the gradient at `features`."""
        ranks, settings, margin = self._head.ranks, self._head.settings, self._head.settings.margin
        features, targets = features.to(self._rows.weights.dtype), self._targets[self._part]
        lengths = features.norm(dim=1, keepdim=True).clamp(min=_TINY)
        directions, samples = features / lengths, self._targets.numel()
        scale = margin.scale if isinstance(margin, Margin) else None
        inputs = (scale * directions if scale else features).to(self._rows.operands.dtype)

        target_rows = self._target_rows(targets)
        target_directions = torch.nn.functional.normalize(target_rows, eps=_TINY)
        products = torch.stack([inputs * target_rows, directions * target_directions])
        target_logits, cosines = ranks.sum(products.sum(2))
        if isinstance(margin, Sphere):
            margin_cosines, margin_grads = margin.apply(cosines, self._step)
            target_logits = lengths[:, 0] * margin_cosines
        elif margin:
            target_logits, margin_grads = margin.apply(cosines)
        else:
            margin_grads = torch.ones_like(cosines)
        cross_entropy = CrossEntropy(target_logits, margin_grads, math.log(samples), ranks)
        baseline_gradient, weight_gradient = self._baseline_gradients(features)
        problem = SoftmaxProblem(inputs, targets, cross_entropy.resolve, self._inverse_norms, wants_gradient)
        gradient = self._descend(problem, weight_gradient)
        self._record("cross_entropy", cross_entropy.losses.sum())
        self._record("ccs", -cosines.sum())
        if gradient is None:
            return None

        if isinstance(margin, Sphere) and ranks.rank == 0:  # its logit also grows with the feature's length
            along = (-cross_entropy.losses).expm1() * (margin_cosines - cosines * margin_grads) / samples
            gradient = gradient + along[:, None] * directions
        # CCS (equations 4 and 5) and a margin see only a feature's direction; CCS leaves the weights alone.
        direction_grads = target_directions * (-settings.ccs_weight / samples)
        if scale:
            direction_grads = direction_grads + scale * gradient
        radial = directions * (direction_grads * directions).sum(1, keepdim=True)
        direction_grads = (direction_grads - radial) / lengths
        gradient = direction_grads if scale else gradient + direction_grads
        return gradient if baseline_gradient is None else gradient + baseline_gradient

    def _record(self, name: str, total: Tensor) -> None:
        self.losses[name] = self.losses.get(name, 0) + total / self._targets.numel()

    def _baseline_gradients(self, features: Tensor) -> tuple[Tensor | None, Tensor | None]:
        """Returns the gradients of centre loss and SGM, at the features and at the weights."""
        ranks, settings, samples = self._head.ranks, self._head.settings, self._targets.numel()
        at_features, at_weights = [], None
        if self._centre_loss:
            gaps = self._centre_loss.gaps(features, self._shard_targets[self._part])
            self._record("centre", ranks.sum(gaps.square().sum()))
            at_features.append(2 * settings.centre_weight / samples * gaps)
        if share := settings.sgm_weight / samples:
            total, by_features, by_weights = squared_gradient_magnitude(
                features, self._rows.weights, self._targets[self._part], ranks
            )
            self._record("sgm", total)
            at_features.append(share * by_features)
            at_weights = share * by_weights
        return torch.stack(at_features).sum(0) if at_features else None, at_weights

    def _descend(self, problem: SoftmaxProblem, more_gradient: Tensor | None) -> Tensor | None:
        """Runs the softmax kernel on one part.

        Momentum and decay apply on the first part, and the learning rate on the last.
        """
        first, last = self._part == 0, self._part == len(self._targets) - 1
        self._part += 1
        momentum, decay = (self._head.settings.momentum, self._decay) if first else (1.0, 0 * self._decay)
        rows, rate = self._rows, self._rate if last else 0.0
        gradient = self._head.kernel(problem, rows, Sgd(rate, momentum, decay))
        if more_gradient is not None:
            rows.velocity.add_(more_gradient)
            rows.operands.copy_(rows.weights.sub_(more_gradient, alpha=rate))
        if last and self._centre_loss:
            self._centre_loss.move_centres()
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

    def _target_rows(self, targets: Tensor) -> Tensor:
        """Returns each sample's class row, or zeros where another rank holds it."""
        weights = self._rows.weights
        if not len(weights):
            return weights.new_zeros(len(targets), weights.shape[1])
        nearest = targets.clamp(0, len(weights) - 1)
        return self._rows.operands[nearest].to(weights.dtype) * (nearest == targets)[:, None]


def _triton_kernel() -> SoftmaxStep:
    from oneshot_dist.nn import softmax_triton

    return softmax_triton.softmax_step
