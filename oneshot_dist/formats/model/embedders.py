"""How a model version records its embedder: an imported ONNX file, or a backbone that was trained here."""

from typing import Literal

from pydantic import BaseModel

from oneshot_dist.formats.records import StoredFile


class NetworkShape(BaseModel):
    """What is needed to build a backbone before its weights are loaded."""

    architecture: str
    width: int
    standardize: bool


class OnnxFile(BaseModel):
    kind: Literal["onnx"] = "onnx"
    file: StoredFile
    pixels: str  # a name in faces/onnx/pixel_formats.py, which gives the range and the channel order
    crop_size: int


class Backbone(BaseModel):
    kind: Literal["backbone"] = "backbone"
    file: StoredFile
    network: NetworkShape
    crop_size: int
