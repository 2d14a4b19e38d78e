"""The settings of `oneshot tag` and `oneshot export`."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from oneshot_dist.spec.base import MIN_FACE, Device, MetricsSpec, PathOrUrl, Scorers, Settings


class TagSpec(Settings):
    job: Literal["tag"] = "tag"
    model: PathOrUrl = Field(description="What train wrote")
    corpus: PathOrUrl = Field(description="A folder or URL, a manifest, or WebDataset tars")
    out: PathOrUrl = Field(description="Where the results go")
    detector: PathOrUrl | None = Field(None, description="As for ingest; else the one that ingest used")
    scorers: Scorers = None
    workers: PositiveInt | None = Field(
        None, description="Replicas of the workers; else one a core, or four a GPU"
    )
    gpus: PositiveInt | None = Field(None, description="Wait for a cluster to have this many GPUs")
    version: PositiveInt | None = Field(None, description="The model's version; else its latest")
    limit: PositiveInt | None = Field(None, description="Score at most this many files")
    deadline: str | None = Field(None, description="When to stop: a duration (5h30m) or a time (06:00)")
    backfill: NonNegativeInt = Field(
        1_000_000, description="Most old files to score again for a newer model, or to read the metadata of"
    )
    index: bool | None = Field(
        None, description="Keep a vector of every face, or delete them all; else as the last run left it"
    )
    index_days: NonNegativeFloat | None = Field(
        None,
        description="Drop a face's vector this long after it was tagged, or never if 0; it is remembered",
    )
    absent_days: NonNegativeFloat = Field(
        30.0, description="Remember a retracted file this long, in case it returns"
    )
    feed_days: PositiveFloat = Field(90.0, description="Keep the changes feed this long")
    retract: Literal["auto", "always", "never"] = Field(
        "auto",
        description="Drop the tags of unlisted files; auto spares empty or missing folders, "
        "and refuses over half of the files, past 1,000",
    )
    retry_failed: bool = Field(False, description="Try again the files that failed before")
    max_failed: float = Field(0.2, ge=0, le=1, description="Exit with 1 if more than this share fail, plus 4")
    commit_seconds: NonNegativeFloat = Field(120.0, description="Time between commits")
    video_rate: float = Field(2.0, gt=0, le=60, description="Frames searched in each second of video")
    min_face: NonNegativeInt = Field(
        MIN_FACE, description="A face narrower than this many pixels is never named"
    )
    device: Device = "auto"
    metrics: MetricsSpec = MetricsSpec()


class ExportSpec(Settings):
    job: Literal["export"] = "export"
    results: PathOrUrl = Field(description="What tag wrote")
    out: PathOrUrl = Field(description="The file to write, or the folder for xmp and vtt")
    format: Literal["csv", "jsonl", "xmp", "vtt"] | None = Field(
        None, description="What to write; else chosen by the extension of out"
    )
    since: NonNegativeInt | None = Field(None, description="Only what has changed after this run")
