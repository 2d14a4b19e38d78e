"""The settings of `oneshot reproduce one-shot` and `oneshot doctor`."""

from typing import Literal

from pydantic import Field, PositiveInt

from oneshot_dist.spec.base import PathOrUrl, Settings


class ReproduceSpec(Settings):
    job: Literal["reproduce"] = "reproduce"
    source: PathOrUrl = Field(description="Shards, or anything that ingest takes")
    out: PathOrUrl = Field(description="Where the splits, models and figures go")
    test: PathOrUrl | None = Field(None, description="Test photos; else the source is split")
    methods: list[str] = Field([], description="The methods to run; else all")
    seeds: PositiveInt = Field(3, description="Runs of each method")
    low_shot: int | None = Field(None, ge=2, description="People to cut down to one photo; else a quarter")
    embedder: PathOrUrl | None = Field(None, description="As for train; then only classifiers are compared")
    detector: PathOrUrl | None = Field(None, description="As for ingest")
    face: Literal["dominant", "central"] = Field("dominant", description="As for ingest")
    size: int = Field(112, ge=16, le=512, description="As for ingest")
    training: list[str] = Field([], description="key=value settings for every training")


class DoctorSpec(Settings):
    job: Literal["doctor"] = "doctor"
    paths: list[PathOrUrl] = Field([], description="Folders, S3 prefixes or models to check")
