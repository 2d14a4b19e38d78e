"""What the driver tells the workers, and what they tell it. No torch, which the driver need not load."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oneshot_dist.spec import TrainSpec
from oneshot_dist.storage import Location
from oneshot_dist.store.checkpoints import Checkpoints
from oneshot_dist.store.model import Backbone, Chunk, OnnxFile, Threshold
from oneshot_dist.store.records import Record, StoredFile
from oneshot_dist.train.roster import Roster
from oneshot_dist.train.stream import Stream


class TrainedBackbone(Record):
    """Left by phase one, so that a later training with the same phase one can skip it."""

    FORMAT = "oneshot-backbone"

    backbone: Backbone
    summary: dict[str, Any]


@dataclass(frozen=True)
class Plan:
    spec: TrainSpec
    root: Location
    folder: str  # under `root`, for this training's files
    roster: Roster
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


class Report(NamedTuple):
    """From rank 0, about once a second."""

    stage: str
    done: int
    total: int
    samples: int  # since the last report, over all workers
    seconds: float
    waited_seconds: float
    losses: dict[str, float]


class Outcome(NamedTuple):
    embedder: OnnxFile | Backbone
    chunks: list[Chunk]
    references: list[StoredFile]
    tuple_positions: list[list[int]]
    threshold: Threshold
    weight_norms: dict[str, float | None]
