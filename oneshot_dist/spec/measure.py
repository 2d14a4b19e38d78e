"""The settings of the jobs that measure a model: evaluate, calibrate and verify."""

from typing import Literal

from pydantic import Field

from oneshot_dist.spec.base import Device, PairPhotos, PathOrUrl, Scorers, Settings, Share
from oneshot_dist.spec.train import EmbedderPixels


class EvaluateSpec(Settings):
    job: Literal["evaluate"] = "evaluate"
    model: PathOrUrl = Field(description="What train wrote")
    shards: PathOrUrl = Field(description="Ingested test photos")
    report: PathOrUrl | None = Field(None, description="Also write an HTML page here")
    scorers: Scorers = None
    device: Device = "auto"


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
    device: Device = "auto"


class VerifySpec(Settings):
    job: Literal["verify"] = "verify"
    embedder: PathOrUrl = Field(description="What train wrote, or sface, or an ONNX file")
    pairs: PathOrUrl = Field(description="LFW's pairs.txt, or an InsightFace .bin file")
    photos: PairPhotos = None
    detector: PathOrUrl | None = Field(
        None, description="For pairs.txt, as for ingest; else the model's, or yunet"
    )
    embedder_pixels: EmbedderPixels = "auto"
    mirror: bool = Field(False, description="Add each mirror image's feature, as InsightFace does")
    device: Device = "auto"
