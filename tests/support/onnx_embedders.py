"""ONNX embedders as other projects export them."""

import io
import warnings

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import nn


class AdaFaceShaped(nn.Module):
    """A tiny network that flattens as AdaFace does, and returns a unit feature with its norm."""

    def __init__(self, size, uses_normalize):
        super().__init__()
        self.uses_normalize = uses_normalize
        self.body = nn.Sequential(
            nn.Conv2d(3, 4, 3, 1, 1), nn.BatchNorm2d(4), nn.PReLU(4), nn.MaxPool2d(1, 2)
        )
        self.head = nn.Sequential(nn.Dropout(0.4), nn.Linear(size**2, 64), nn.BatchNorm1d(64, affine=False))

    def forward(self, pixels):
        maps = self.body(pixels)
        features = self.head(maps.view(maps.size(0), -1))
        norm = features.norm(2, 1, True)
        return nn.functional.normalize(features) if self.uses_normalize else features / norm, norm


def adaface_shaped(size, fixed_batch=False, opset=17, uses_normalize=False):
    """Returns the network and its export."""
    torch.manual_seed(0)
    network, file = AdaFaceShaped(size, uses_normalize).eval(), io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.zeros(1, 3, size, size),),
            file,
            input_names=["input"],
            dynamic_axes=None if fixed_batch else {"input": {0: "batch"}},
            opset_version=opset,
            dynamo=False,
        )
    return network, file.getvalue()


def sface_taking(sface, pixels):
    """Returns SFace changed to take the named format, with no sign of it in the graph's first node."""
    model = onnx.load(sface)
    graph = model.graph
    scale, shift = {"raw": (1, 0), "signed": (127.5, 127.5), "unit": (255, 0)}[pixels.removesuffix("_bgr")]
    mixing = np.eye(3)[::-1] if pixels.endswith("_bgr") else np.eye(3)
    graph.initializer.append(
        numpy_helper.from_array(np.float32(scale * mixing).reshape(3, 3, 1, 1), "mixing")
    )
    graph.initializer.append(numpy_helper.from_array(np.full(3, shift, np.float32), "shift"))
    graph.node.insert(0, helper.make_node("Conv", ["given", "mixing", "shift"], [graph.input[0].name]))
    graph.input[0].name = "given"
    return model.SerializeToString()


def wrapped_as_the_first_release_did(data):
    """Returns what version 0.1.0 exported for an embedder whose input, `data`, takes 0 to 255."""
    model = onnx.load_from_string(data)
    graph = model.graph
    graph.input[0].name = "signed_data"
    graph.initializer.append(numpy_helper.from_array(np.array(127.5, np.float32), "half_data"))
    graph.node.insert(0, helper.make_node("Mul", ["signed_data", "half_data"], ["centred_data"]))
    graph.node.insert(1, helper.make_node("Add", ["centred_data", "half_data"], ["data"]))
    return model.SerializeToString()
