"""The settings of the jobs that measure a model: evaluate, calibrate and verify."""

from typing import Literal

from pydantic import (
    Field,
    PositiveInt,
)

from oneshot_dist.spec.base import Device, PathOrUrl, Settings, Share
from oneshot_dist.spec.train import EMBEDDER_PIXELS_HELP, EmbedderPixels


class EvaluateSpec(Settings):
    job: Literal["evaluate"] = "evaluate"
    model: PathOrUrl = Field(description="What train wrote")
    shards: PathOrUrl = Field(description="Ingested test photos")
    report: PathOrUrl | None = Field(None, description="Also write an HTML page here")
    scorers: PositiveInt | None = Field(
        None, description="Split the people over this many workers; else as needed"
    )
    device: Device = Field("auto", description="auto uses GPUs if there are any")


class CalibrateSpec(Settings):
    job: Literal["calibrate"] = "calibrate"
    model: PathOrUrl = Field(description="What train wrote; this adds a version")
    shards: PathOrUrl = Field(
        description="An ingested, labelled sample, or results that hold review decisions"
    )
    precision: Share | None = Field(None, description="As threshold.precision; else the model's")
    strangers: Share | None = Field(None, description="As threshold.strangers; else the model's")
    confidence: float | None = Field(
        None, ge=0.5, lt=1, description="As threshold.confidence; else the model's"
    )
    review_precision: Share | None = Field(
        None, description="As threshold.review_precision; else the model's"
    )
    device: Device = Field("auto", description="auto uses GPUs if there are any")


class VerifySpec(Settings):
    job: Literal["verify"] = "verify"
    embedder: PathOrUrl = Field(description="What train wrote, or sface, or an ONNX file")
    pairs: PathOrUrl = Field(description="LFW's pairs.txt, or an InsightFace .bin file")
    photos: PathOrUrl | None = Field(
        None, description="The people's folders; else looked for beside pairs.txt"
    )
    detector: PathOrUrl | None = Field(
        None, description="For pairs.txt, as for ingest; else the model's, or yunet"
    )
    embedder_pixels: EmbedderPixels = Field("auto", description=EMBEDDER_PIXELS_HELP)
    mirror: bool = Field(False, description="Add each mirror image's feature, as InsightFace does")
    device: Device = Field("auto", description="auto uses GPUs if there are any")
