"""What the driver tells the workers, and what they tell it. No torch, which the driver need not load."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oneshot_dist.spec import TrainSpec
from oneshot_dist.storage import Location
from oneshot_dist.store.calibration import Evidence
from oneshot_dist.store.checkpoints import Checkpoints
from oneshot_dist.store.classes import Chunk
from oneshot_dist.store.embedders import Backbone, OnnxFile
from oneshot_dist.store.records import Record, StoredFile
from oneshot_dist.store.scoring import Scoring
from oneshot_dist.train.roster import Roster
from oneshot_dist.train.stream import Stream
from oneshot_dist.vision.pairs import Pairs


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
    pairs: Pairs | None  # to verify on


class Report(NamedTuple):
    """From rank 0, about once a second."""

    stage: str
    done: int
    total: int
    advance: int  # of `done`, since the last report
    samples: int  # since then, over all workers
    seconds: float
    waited_seconds: float
    losses: dict[str, float]


class Verified(NamedTuple):
    stage: str
    step: int
    figures: dict[str, Any]


class Saved(NamedTuple):
    """A checkpoint was committed."""

    step: int


Listener = Callable[[Report | Verified | Saved], None]


class Outcome(NamedTuple):
    embedder: OnnxFile | Backbone
    chunks: list[Chunk]
    references: list[StoredFile]
    scoring: Scoring
    evidence: Evidence
    verification: dict[str, Any] | None
    weight_norms: dict[str, float | None]
