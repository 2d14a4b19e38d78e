"""Exports an embedder as ONNX in InsightFace's convention: RGB from -1 to 1 in, and one vector out."""

import numpy as np
import onnx

from oneshot_dist.faces.onnx.embedder import OnnxEmbedder
from oneshot_dist.faces.onnx.pixel_formats import PIXEL_FORMATS, PixelFormat, record_format
from oneshot_dist.formats.model.embedders import Backbone
from oneshot_dist.formats.model.version import Model

# InsightFace feeds a graph 0 to 255 if its first nodes include both a subtraction and a multiplication.
# It knows them only by how their names begin.
_SCALING_PREFIXES = ("Sub", "_minus", "Mul", "_mul")


def export_embedder(model: Model) -> bytes:
    stored = model.manifest.embedder
    if isinstance(stored, Backbone):
        from oneshot_dist.nn.to_onnx import export_network  # only this needs torch
        from oneshot_dist.recognize.embedder import load_network

        exported = onnx.load_from_string(export_network(load_network(model.root, stored), stored.crop_size))
    else:
        exported = OnnxEmbedder(stored.file.read(model.root), stored.file.path, stored.pixels).model
        _convert_input(exported.graph, PIXEL_FORMATS[stored.pixels])
    for node in exported.graph.node:
        if node.name.startswith(_SCALING_PREFIXES):
            node.name = f"embedder/{node.name}"
    record_format(exported, "signed")
    return exported.SerializeToString()


def _convert_input(graph: onnx.GraphProto, inner: PixelFormat) -> None:
    """Puts steps before the graph that turn RGB from -1 to 1 into the format that it takes."""
    steps: list[tuple[str, np.ndarray, dict]] = []
    if inner.channel_order == "BGR":
        steps.append(("Gather", np.array([2, 1, 0], np.int64), {"axis": 1}))
    if (inner.lowest, inner.highest) != (-1, 1):
        steps.append(("Mul", np.array((inner.highest - inner.lowest) / 2, np.float32), {}))
        steps.append(("Add", np.array((inner.highest + inner.lowest) / 2, np.float32), {}))
    for operator, operand, attributes in reversed(steps):
        result = graph.input[0].name
        graph.input[0].name = argument = f"{result}_before_{operator.lower()}"
        operand_name = f"{argument}_operand"
        graph.initializer.append(onnx.numpy_helper.from_array(operand, operand_name))
        graph.node.insert(
            0, onnx.helper.make_node(operator, [argument, operand_name], [result], **attributes)
        )
