"""The pixel formats that an ONNX embedder can take, and what a file itself says about its format.

A format's name is a range, followed by `_bgr` if the blue channel comes first. Models store these names.
"""

from typing import Any, NamedTuple

import onnx

from oneshot_dist.errors import OneShotError

_RANGE_KEY = "oneshot.pixel_range"
_ORDER_KEY = "oneshot.channel_order"


class PixelFormat(NamedTuple):
    lowest: int
    highest: int
    channel_order: str

    def __str__(self) -> str:
        return f"{self.channel_order} from {self.lowest} to {self.highest}"

    def convert(self, pixels: Any) -> Any:
        """Converts a float array or tensor of shape [n, 3, height, width] from RGB in 0 to 255."""
        if self.channel_order == "BGR":
            pixels = pixels[:, [2, 1, 0]]
        if (self.lowest, self.highest) == (0, 255):
            return pixels
        return pixels / (255 / (self.highest - self.lowest)) + self.lowest

    def metadata(self) -> dict[str, str]:
        """Returns the ONNX metadata that records this format."""
        return {_RANGE_KEY: f"{self.lowest},{self.highest}", _ORDER_KEY: self.channel_order}


PIXEL_FORMATS = {
    "signed": PixelFormat(-1, 1, "RGB"),
    "raw": PixelFormat(0, 255, "RGB"),
    "unit": PixelFormat(0, 1, "RGB"),
    "signed_bgr": PixelFormat(-1, 1, "BGR"),
    "raw_bgr": PixelFormat(0, 255, "BGR"),
    "unit_bgr": PixelFormat(0, 1, "BGR"),
}


def record_format(model: onnx.ModelProto, name: str) -> None:
    """Writes the format into the model's metadata, and keeps the other entries."""
    onnx.helper.set_model_props(model, _metadata(model) | PIXEL_FORMATS[name].metadata())


def recorded_format(model: onnx.ModelProto, source: str) -> str | None:
    """Returns the format of a file that this program exported, or None for any other file."""
    recorded = {key: value for key, value in _metadata(model).items() if key in (_RANGE_KEY, _ORDER_KEY)}
    if not recorded:
        return "signed" if _is_export_without_metadata(model) else None
    for name, pixel_format in PIXEL_FORMATS.items():
        if pixel_format.metadata() == recorded:
            return name
    raise OneShotError(
        f"{source}: its metadata names an unknown pixel format, {recorded}; set embedder_pixels"
    )


def conventional_range(model: onnx.ModelProto) -> str:
    """Returns "raw" if the graph starts with arithmetic on the pixels, as SFace does, and else "signed"."""
    pixels = model.graph.input[0].name
    for node in model.graph.node:
        if pixels in node.input:
            if node.op_type not in ("Identity", "Cast"):
                return "raw" if node.op_type in ("Sub", "Add", "Mul", "Div") else "signed"
            pixels = node.output[0]
    return "signed"


def _metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def _is_export_without_metadata(model: onnx.ModelProto) -> bool:
    """Recognises the exports of version 0.1.0 by the names that it gave to their first steps."""
    graph = model.graph
    pixels = graph.input[0].name
    readers = [node for node in graph.node if pixels in node.input]
    if len(readers) != 1:
        return False
    if pixels.startswith("signed_"):  # An imported embedder was wrapped.
        return list(readers[0].output) == [f"centred_{pixels.removeprefix('signed_')}"]
    is_backbone = any(node.name == "/network/conv1/Conv" for node in graph.node)
    return is_backbone and (pixels, readers[0].name, graph.output[0].name) == ("pixels", "/Add", "features")
