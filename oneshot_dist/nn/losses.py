"""The terms of the loss. Equation numbers are those of Guo and Zhang's one-shot paper."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.nn.ranks import Ranks


class CrossEntropy:
    """Computes equations 2 and 3 from each sample's target logit and one log-sum-exp from each shard.

    `target_logits` include any margin, and `margin_grads` are the chain rule's factors for that margin.
    """

    def __init__(self, target_logits: Tensor, margin_grads: Tensor, log_samples: float, ranks: Ranks) -> None:
        self._target_logits, self._margin_grads, self._ranks = target_logits, margin_grads, ranks
        self._log_samples = log_samples  # the loss is a mean
        self.losses = torch.empty_like(target_logits)

    def resolve(self, samples: slice, shard_negatives: Tensor) -> tuple[Tensor, Tensor]:
        """Records these samples' losses, and returns the two values from which a kernel makes gradients.

        `softmax_plain.Resolve` defines them.
        """
        negatives = self._ranks.gather(shard_negatives[None]).logsumexp(0)
        total = negatives.logaddexp(self._target_logits[samples])
        self.losses[samples] = total - self._target_logits[samples]
        shift = total + self._log_samples
        # p - 1 is minus the other classes' share, which keeps its precision when p is nearly 1.
        return shift, -(negatives - shift).exp() * self._margin_grads[samples]


class Margin(NamedTuple):
    """Makes each logit `scale` times a cosine. The target's is cos(angle + `angular`) - `additive`."""

    scale: float
    angular: float = 0.0  # ArcFace
    additive: float = 0.0  # CosFace

    def apply(self, cosines: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the target logits, and their derivatives by the logits without a margin."""
        cos, sin = math.cos(self.angular), math.sin(self.angular)
        sines = (1 - cosines**2).clamp(min=1e-6).sqrt()
        # Past 180 degrees the cosine would rise again, so there the margin is a constant.
        is_in_range = cosines > -cos
        rotated = torch.where(is_in_range, cosines * cos - sines * sin, cosines - self.angular * sin)
        margin_grads = torch.where(is_in_range, cos + sin * cosines / sines, 1)
        return self.scale * (rotated - self.additive), margin_grads


class Promotion:
    """The underrepresented-classes promotion (UP) loss. Classes from `base` on are low-shot."""

    name = "up"

    def __init__(self, weight: float, base: int, classes: int, ranks: Ranks) -> None:
        self._weight, self._counts, self._ranks = weight, (base, classes - base), ranks
        self._first_low_shot = max(0, base - ranks.share(classes).start)

    def __call__(self, squares: Tensor) -> tuple[Tensor, Tensor]:
        """Computes equations 10 and 11. The base people's mean squared norm passes no gradient."""
        parts = squares[: self._first_low_shot], squares[self._first_low_shot :]
        sums = self._ranks.sum(torch.stack([part.sum() for part in parts]))
        gap, decay = sums[1] / self._counts[1] - sums[0] / self._counts[0], torch.zeros_like(squares)
        decay[self._first_low_shot :] = self._weight * 4 * gap / self._counts[1]
        return gap**2, decay


class ShrinkNorm(NamedTuple):
    """The Shrink Norm loss of equation 12, which penalises each row's squared norm."""

    weight: float
    ranks: Ranks
    name: str = "shrink_norm"

    def __call__(self, squares: Tensor) -> tuple[Tensor, Tensor]:
        return self.ranks.sum(squares.sum()), torch.full_like(squares, 2 * self.weight)


class EqualNorm(NamedTuple):
    """The Equal Norm loss of equations 13 and 14, which pulls each row's squared norm to the mean."""

    weight: float
    classes: int
    ranks: Ranks
    name: str = "equal_norm"

    def __call__(self, squares: Tensor) -> tuple[Tensor, Tensor]:
        gaps = squares - self.ranks.sum(squares.sum()) / self.classes
        return self.ranks.sum(gaps.square().sum()), 4 * self.weight * gaps


# A prior takes a shard's squared row norms, and returns its unweighted loss over all shards and a factor
# for each row. The row times its factor is the weighted gradient, so it is applied as weight decay is.
NormPrior = Promotion | ShrinkNorm | EqualNorm
