"""Defines what the driver sends to the training workers, and what they send back.

This module does not import torch, so that the driver need not load it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oneshot_dist.commands.train.class_layout import ClassLayout
from oneshot_dist.commands.train.data.stream import Stream
from oneshot_dist.faces.pairs import Pairs
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.checkpoints import Checkpoints
from oneshot_dist.formats.model.classes import Chunk
from oneshot_dist.formats.model.embedders import Backbone, OnnxFile
from oneshot_dist.formats.model.scoring import Scoring
from oneshot_dist.formats.model.threshold import Evidence
from oneshot_dist.formats.records import Record, StoredFile
from oneshot_dist.spec.train import TrainSpec


class TrainedBackbone(Record):
    """The record that phase one leaves, so that a later training with the same phase one can skip it."""

    FORMAT = "oneshot-backbone"

    backbone: Backbone
    summary: dict[str, Any]


@dataclass(frozen=True)
class Plan:
    """Everything that a worker needs for one training, worked out by the driver beforehand."""

    spec: TrainSpec
    root: Location
    folder: str  # under `root`, for this training's files
    class_layout: ClassLayout
    crop_size: int
    dims: int
    reference_keys: np.ndarray  # by class
    all_photos: Stream
    base_photos: Stream | None  # if phase one is to run
    oversampled_photos: Stream | None  # if phase two updates the features
    checkpoints: dict[str, Checkpoints]  # by phase
    backbone_record: Location
    initial_weights: bytes | None
    imported: OnnxFile | None  # in place of phase one
    pairs: Pairs | None  # to verify on


class Report(NamedTuple):
    """A stage's progress, which rank 0 sends about once a second."""

    stage: str
    done: int
    total: int
    advance: int  # the growth of `done` since the last report
    samples: int  # since the last report, over all workers
    seconds: float
    waited_seconds: float
    losses: dict[str, float]


class Verified(NamedTuple):
    """Reports the result of a verification that ran during training."""

    stage: str
    step: int
    figures: dict[str, Any]


class Saved(NamedTuple):
    """Reports that a checkpoint was committed."""

    step: int


Listener = Callable[[Report | Verified | Saved], None]


class Outcome(NamedTuple):
    """What the workers return, from which the driver writes the new version's manifest."""

    embedder: OnnxFile | Backbone
    chunks: list[Chunk]
    references: list[StoredFile]
    scoring: Scoring
    evidence: Evidence
    verification: dict[str, Any] | None
    weight_norms: dict[str, float | None]
