"""The baseline: a head that does what InsightFace's Partial FC does on one device, tuned.

It normalises every row, forms dense fp16 logits, turns them into probabilities in place in fp32,
and leaves a dense weight gradient for SGD.
"""

from typing import Any

import torch
from torch import Tensor, nn

from oneshot_dist.nn.losses import Margin


class PartialFc(nn.Module):
    def __init__(self, weights: Tensor, margin: Margin) -> None:
        super().__init__()
        self.weights, self._margin = nn.Parameter(weights), margin

    def forward(self, features: Tensor, labels: Tensor) -> Tensor:
        with torch.autocast(features.device.type, torch.float16, enabled=features.is_cuda):
            cosines = nn.functional.normalize(features) @ nn.functional.normalize(self.weights).T
        return _MarginCrossEntropy.apply(cosines, labels, self._margin)


class _MarginCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, cosines: Tensor, labels: Tensor, margin: Margin) -> Tensor:
        targets = torch.arange(len(labels), device=labels.device), labels
        logits = cosines.to(torch.float32, copy=True).mul_(margin.scale)
        logits[targets], margin_grads = margin.apply(cosines[targets].float())
        logits.sub_(logits.amax(1, keepdim=True)).exp_()
        probabilities = logits.div_(logits.sum(1, keepdim=True))
        right = probabilities[targets]
        probabilities[targets] = (right - 1) * margin_grads
        context.logit_grads, context.scale = probabilities, margin.scale / len(labels)
        return -right.clamp(min=1e-30).log().mean()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.logit_grads.mul_(gradient * context.scale), None, None
