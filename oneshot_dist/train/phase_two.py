"""Phase two: the MLR over base and low-shot people, on frozen features, with the UP loss."""

import math

import numpy as np
import torch
from torch import Tensor

from oneshot_dist.nn.head import HeadSettings, ShardedHead
from oneshot_dist.nn.losses import Promotion
from oneshot_dist.spec import PhaseTwo
from oneshot_dist.train.context import Context, Meter
from oneshot_dist.train.features import ClassFeatures
from oneshot_dist.train.roster import Roster


def learn_classifier(
    own: ClassFeatures, roster: Roster, settings: PhaseTwo, seed: int, context: Context
) -> Tensor:
    """Returns this rank's class weights."""
    ranks, device = context.ranks, context.device
    both_kinds = 0 < roster.base < roster.classes
    promotion = Promotion(settings.up_weight, roster.base, roster.classes, ranks) if both_kinds else None
    head_settings = HeadSettings(settings.momentum, settings.weight_decay, promotion=promotion)
    head = ShardedHead(_starting_weights(own, settings, seed, device), roster.classes, ranks, head_settings)

    sampler = Oversampler(roster.photos, roster.repeats(settings.oversample), seed)
    steps = settings.total_steps(sampler.epoch_size, settings.batch_size)
    meter = Meter(context, "phase_two", steps)
    for step in range(steps):
        labels, photos = map(torch.from_numpy, sampler.draw(step * settings.batch_size, settings.batch_size))
        # Every rank draws the same batch and fills in its own classes, so their number changes nothing.
        here = (labels >= own.share.start) & (labels < own.share.stop)
        features = torch.zeros(len(labels), own.features.shape[1])
        features[here] = own.features[own.starts[own.held(labels)] + photos[here]].float()
        features = ranks.sum(features.to(device)) * settings.feature_length
        head.rate.fill_(settings.rate_at(step, steps))
        losses = head.step_together(features, labels.to(device)).losses
        meter.advance(len(labels), {name: loss for name, loss in losses.items() if name != "ccs"})
    return head.rows.weights


def _starting_weights(own: ClassFeatures, settings: PhaseTwo, seed: int, device: torch.device) -> Tensor:
    weights = torch.empty(len(own.share), own.features.shape[1], device=device)
    if settings.start == "random":
        return weights.normal_(
            std=0.01, generator=torch.Generator(device).manual_seed(seed + own.share.start)
        )
    for chunk in own.chunks():
        weights[chunk] = own.centres(chunk)
    return weights


class Oversampler:
    """Walks the list of all photos, with repeats, in strides of about 0.618 of its length.

    Each entry comes up once an epoch and each batch is spread over the classes, with no list stored.
    """

    def __init__(self, photos: np.ndarray, repeats: np.ndarray, seed: int) -> None:
        self._photos, self._seed = photos, seed
        self._ends = (photos * repeats).cumsum()
        self.epoch_size = size = int(self._ends[-1])
        self._stride = next(
            stride for stride in range(int(size * 0.6180339887), size + 1) if math.gcd(stride, size) == 1
        )

    def draw(self, start: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The class, and which of its photos, for these positions in the walk."""
        first = (self._seed + start * self._stride) % self.epoch_size
        places = (first + np.arange(count) * self._stride) % self.epoch_size
        labels = np.searchsorted(self._ends, places, side="right")
        return labels, places % self._photos[labels]
