"""Runs phase two, which learns the MLR over base and low-shot people with oversampling and the UP loss."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from oneshot_dist.commands.train.distributed.context import Context, Meter
from oneshot_dist.commands.train.phases.checkpointer import Checkpointer
from oneshot_dist.commands.train.phases.fit import fit, head_settings
from oneshot_dist.commands.train.phases.phase_one import store_backbone
from oneshot_dist.commands.train.plan import Plan
from oneshot_dist.formats.model.embedders import Backbone
from oneshot_dist.nn.head import ShardedHead
from oneshot_dist.nn.losses import EqualNorm, NormPrior, Promotion, ShrinkNorm
from oneshot_dist.recognize.embedder import load_network
from oneshot_dist.recognize.enrolment.class_features import ClassFeatures


def learn_classifier(embeddings: ClassFeatures, plan: Plan, context: Context) -> Tensor:
    """Trains the head on frozen features, and returns this rank's class weights."""
    settings, class_layout, device = plan.spec.phase_two, plan.class_layout, context.device
    head = _starting_head(embeddings, plan, context)
    if settings.imprint:
        return head.rows.weights
    checkpointer = Checkpointer(plan.checkpoints["phase_two"], plan.spec.checkpoint, context)
    checkpointer.restore_head(head)
    sampler = Oversampler(class_layout.photos, class_layout.repeats(settings.oversample), plan.spec.seed)
    steps = settings.total_steps(sampler.epoch_size)
    meter = Meter(context, "phase_two", steps, checkpointer.first_step)
    for step in range(checkpointer.first_step, steps):
        labels, photos = map(torch.from_numpy, sampler.draw(step * settings.batch_size, settings.batch_size))
        # Every rank draws the same batch and fills in its classes, so the number of ranks changes nothing.
        is_local = (labels >= embeddings.share.start) & (labels < embeddings.share.stop)
        features = torch.zeros(len(labels), embeddings.features.shape[1])
        places = embeddings.starts[embeddings.held(labels)] + photos[is_local]
        lengths = settings.feature_length or embeddings.lengths[places, None]
        features[is_local] = embeddings.features[places].float() * lengths
        features = context.ranks.sum(features.to(device))
        context.reseed(plan.spec.seed, step)
        losses = head.step(features, labels.to(device), settings.rate_at(step, steps)).losses
        meter.advance(len(labels), {name: loss for name, loss in losses.items() if name != "ccs"})
        if step + 1 < steps:
            checkpointer.after_step(step + 1, head)
    checkpointer.close()
    return head.rows.weights


def learn_classifier_and_features(
    embeddings: ClassFeatures, stored: Backbone, plan: Plan, context: Context
) -> tuple[Tensor, Backbone]:
    """Trains the head and the backbone together, as in the paper's "update feature" variant.

    People who are held out for the threshold stay out of it. Returns this rank's class weights and the new
    backbone.
    """
    assert plan.oversampled_photos is not None
    network = load_network(plan.root, stored)
    head = _starting_head(embeddings, plan, context)
    scaled = _FixedLength(network, plan.spec.phase_two.feature_length)
    state, _ = fit("phase_two", scaled, head, plan.oversampled_photos, plan, context)
    state = {name.removeprefix("network."): tensor for name, tensor in state.items()}
    return head.rows.weights, store_backbone(state, plan, context)


def imprint_held_out(weights: Tensor, embeddings: ClassFeatures, plan: Plan, context: Context) -> None:
    """Gives each held-out person their mean feature, at the mean length of the other base rows."""
    start = max(0, plan.class_layout.trained - embeddings.share.start)
    stop = max(0, plan.class_layout.base - embeddings.share.start)
    length = context.ranks.sum(weights[:start].norm(dim=1).sum()[None]) / plan.class_layout.trained
    weights[start:stop] = embeddings.centres(slice(start, stop)).to(weights.device) * length


class _FixedLength(nn.Module):
    """Scales a network's features to `length`, or leaves them alone if that is None."""

    def __init__(self, network: nn.Module, length: float | None) -> None:
        super().__init__()
        self.network, self._length = network, length

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.network(pixels)
        return nn.functional.normalize(features) * self._length if self._length else features


def _starting_head(embeddings: ClassFeatures, plan: Plan, context: Context) -> ShardedHead:
    settings, class_layout = plan.spec.phase_two, plan.class_layout
    weights = torch.empty(len(embeddings.share), embeddings.features.shape[1], device=context.device)
    if settings.start == "random":
        context.reseed(plan.spec.seed, -1)
        weights.normal_(std=0.01)
    else:
        for chunk in embeddings.chunks():
            weights[chunk] = embeddings.centres(chunk)
    priors: list[NormPrior] = []
    if 0 < class_layout.base < class_layout.classes:
        priors.append(Promotion(settings.up_weight, class_layout.base, class_layout.classes, context.ranks))
    if settings.shrink_weight:
        priors.append(ShrinkNorm(settings.shrink_weight, context.ranks))
    if settings.equal_weight:
        priors.append(EqualNorm(settings.equal_weight, class_layout.classes, context.ranks))
    losses = head_settings(settings, priors=tuple(priors))
    return ShardedHead(weights, class_layout.classes, context.ranks, losses)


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
        """Returns the class, and the photo within that class, for `count` positions from `start` on."""
        first = (self._seed + start * self._stride) % self.epoch_size
        places = (first + np.arange(count) * self._stride) % self.epoch_size
        labels = np.searchsorted(self._ends, places, side="right")
        return labels, places % self._photos[labels]
