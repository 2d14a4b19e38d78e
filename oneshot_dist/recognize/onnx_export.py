"""An embedder as ONNX in InsightFace's convention: RGB from -1 to 1 in, any batch, one vector out."""

import numpy as np
import onnx

from oneshot_dist.store.embedders import Backbone
from oneshot_dist.store.model import Model
from oneshot_dist.vision.onnx_model import parse_onnx

_HALF = 127.5


def export_embedder(model: Model) -> bytes:
    stored = model.manifest.embedder
    if isinstance(stored, Backbone):
        from oneshot_dist.nn.to_onnx import export_network  # only this needs torch
        from oneshot_dist.recognize.embedder import load_network

        return export_network(load_network(model.root, stored), stored.crop_size)
    data = stored.file.read(model.root)
    return data if stored.pixels == "signed" else _taking_signed_pixels(parse_onnx(data, stored.file.path))


def _taking_signed_pixels(model: onnx.ModelProto) -> bytes:
    graph, raw = model.graph, model.graph.input[0].name
    graph.input[0].name = f"signed_{raw}"
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(_HALF, np.float32), f"half_{raw}"))
    graph.node.insert(0, onnx.helper.make_node("Mul", [f"signed_{raw}", f"half_{raw}"], [f"centred_{raw}"]))
    graph.node.insert(1, onnx.helper.make_node("Add", [f"centred_{raw}", f"half_{raw}"], [raw]))
    return model.SerializeToString()
