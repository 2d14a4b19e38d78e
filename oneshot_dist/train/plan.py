"""What the driver tells the workers, and what they tell it. No torch, which the driver need not load."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from oneshot_dist.spec import TrainSpec
from oneshot_dist.storage import Location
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
    reference_keys: np.ndarray  # by class
    all_photos: Stream
    base_photos: Stream | None  # for phase one, if it is to run
    backbone_record: Location
    initial_weights: bytes | None
    embedder: OnnxFile | Backbone | None  # if phase one is not to run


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
    dims: int
    chunks: list[Chunk]
    references: list[StoredFile]
    tuple_positions: list[list[int]]
    threshold: Threshold
    weight_norms: dict[str, float | None]
