"""The plain version of one SGD step on a shard of a softmax head. The fast kernels must match it."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class ClassRows(NamedTuple):
    """A shard's state, each [classes, dims]. A step updates all three in place."""

    weights: Tensor
    velocity: Tensor
    operands: Tensor  # what the products read: `weights` itself, or a bf16 copy


class Sgd(NamedTuple):
    rate: float
    momentum: float
    decay: Tensor  # [classes]: each row's gradient gains decay * row


# A `Resolve` takes a slice of the samples, and the log-sum-exp of their logits over this shard's negative
# (non-target) classes. It returns `shift`, such that exp(logit - shift) is the loss's gradient at those
# logits, and the gradient at the target logits. It talks to the other ranks, so every rank must
# call it on the same samples in the same order.
Resolve = Callable[[slice, Tensor], tuple[Tensor, Tensor]]


class SoftmaxProblem(NamedTuple):
    features: Tensor  # [batch, dims], of the operands' type
    targets: Tensor  # [batch]: each sample's row in this shard; any value outside it means none
    resolve: Resolve
    inverse_norms: Tensor | None  # [classes]; if given, the logits use unit-length rows
    wants_feature_gradient: bool


@torch.enable_grad()
def softmax_step(problem: SoftmaxProblem, rows: ClassRows, sgd: Sgd) -> Tensor | None:
    """Updates `rows`, and returns this shard's part of the gradient at the features."""
    features = problem.features.detach().requires_grad_()
    weights = rows.operands.detach().requires_grad_()
    unit = problem.inverse_norms is not None
    logits = features @ (torch.nn.functional.normalize(weights) if unit else weights).T
    is_target = problem.targets[:, None] == torch.arange(len(weights), device=weights.device)
    negatives = logits.detach().to(rows.weights.dtype).masked_fill(is_target, -torch.inf)
    shift, target_gradient = problem.resolve(slice(None), negatives.logsumexp(1))
    logits.backward(torch.where(is_target, target_gradient[:, None], (negatives - shift[:, None]).exp()))
    assert weights.grad is not None
    rows.velocity.copy_(sgd.momentum * rows.velocity + weights.grad + sgd.decay[:, None] * rows.weights)
    rows.weights.sub_(sgd.rate * rows.velocity)
    rows.operands.copy_(rows.weights)
    return features.grad if problem.wants_feature_gradient else None
