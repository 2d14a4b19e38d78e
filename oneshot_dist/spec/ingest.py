"""The settings of `oneshot ingest`."""

from typing import Literal

from pydantic import Field

from oneshot_dist.spec.base import PathOrUrl, Settings


class IngestSpec(Settings):
    job: Literal["ingest"] = "ingest"
    source: PathOrUrl = Field(description="A folder for each person, a CSV, RecordIO, or WebDataset tars")
    out: PathOrUrl = Field(description="Where the shards go")
    labels: Literal["source", "metadata"] = Field(
        "source", description="Take names from the source's folders or rows, or from the photos' own metadata"
    )
    embedder: PathOrUrl = Field(
        "sface", description="What checks labels from metadata: sface, an ONNX file, or none for no check"
    )
    detector: PathOrUrl | None = Field(
        None, description="yunet, a YuNet ONNX file, or none for face crops; else yunet for photos"
    )
    face: Literal["dominant", "central"] = Field("dominant", description="Which face a photo's label means")
    size: int = Field(112, ge=16, le=512, description="Side of the aligned crops, in pixels")
