"""Reads YuNet's ONNX graph as chains of layers."""

from collections import Counter
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from oneshot_dist.faces.detect.layers import (
    COLOURS,
    DEPTHWISE,
    POINTWISE,
    POOL,
    STEM,
    STRIDES,
    WINDOWS,
    ChainStep,
    Layer,
    MergeStep,
    Plan,
    convolution,
    pool,
)

HEADS = {"cls": 1, "obj": 1, "bbox": 4, "kps": 10}  # their channels, which together are one block


class _Map(NamedTuple):
    channels: int
    stride: int


def read_plan(model: onnx.ModelProto, strides: tuple[int, ...]) -> Plan:
    """Returns the network's steps, with a map of heads for each stride.

    Raises ValueError or LookupError for any graph but YuNet's, since the kernels check no bounds.
    """
    steps = _GraphReader(model, strides).steps
    return Plan(model.graph.input[0].name, steps, [f"heads_{stride}" for stride in strides])


class _GraphReader:
    def __init__(self, model: onnx.ModelProto, strides: tuple[int, ...]) -> None:
        graph = model.graph
        self._producers = {node.output[0]: node for node in graph.node}
        self._consumer_counts = Counter(name for node in graph.node for name in node.input)
        self._weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._input, self._strides = graph.input[0].name, strides
        self._maps = {self._input: _Map(COLOURS, 1)}
        self.steps: dict[str, ChainStep | MergeStep] = {}
        for stride in strides:
            self._plan_heads(stride)

    def _plan_heads(self, stride: int) -> None:
        """Adds one chain that computes all four heads of this stride together."""
        lasts = []
        for head, channels in HEADS.items():
            node = self._producers[f"{head}_{stride}"]
            for operator in ["Sigmoid"] * (channels == 1) + ["Reshape", "Transpose"]:
                _require(node.op_type == operator, node)
                node = self._producers[node.input[0]]
            lasts.append(node)
        firsts = [self._producers[node.input[0]] for node in lasts]
        (source,) = {node.input[0] for node in firsts}
        _require(self._plan(source).stride == stride, firsts[0])
        layers = []
        for kind, nodes in ((POINTWISE, firsts), (DEPTHWISE, lasts)):
            parts = [
                self._convolution(node, kind, self._maps[source].channels if kind == POINTWISE else channels)
                for node, channels in zip(nodes, HEADS.values(), strict=True)
            ]
            weights, bias = map(np.concatenate, zip(*parts, strict=True))
            layers.append(convolution(kind, weights, bias, relu=False))
        self._add_chain(f"heads_{stride}", source, layers)

    def _plan(self, name: str) -> _Map:
        if name not in self._maps:
            plan = self._plan_merge if self._producers[name].op_type == "Add" else self._plan_chain
            self._maps[name] = plan(name)
        return self._maps[name]

    def _plan_merge(self, name: str) -> _Map:
        fine, doubled = self._producers[name].input
        resize = self._producers[doubled]
        (channels, stride), coarse = self._plan(fine), resize.input[0]
        _require(_attributes(resize).get("mode") == b"nearest", resize)
        _require(self._plan(coarse) == (channels, 2 * stride), resize)
        self.steps[name] = MergeStep(fine, coarse)
        return _Map(channels, stride)

    def _plan_chain(self, name: str) -> _Map:
        """Adds the chain that makes this map. It reaches back to the input, a merge or a fork."""
        nodes = [self._producers[name]]
        while (
            (producer := self._producers.get(source := nodes[0].input[0]))
            and producer.op_type != "Add"
            and self._consumer_counts[source] == 1
        ):
            nodes.insert(0, producer)
        channels, stride = self._plan(source)
        layers: list[Layer] = []
        for node, after in zip(nodes, [*nodes[1:], None], strict=True):
            if node.op_type == "Relu" and layers and layers[-1].kind != POOL:
                continue
            if node.op_type == "MaxPool":
                _require_window(node, POOL)
                layers.append(pool(channels))
            else:
                is_grouped = _attributes(node).get("group", 1) > 1
                kind = STEM if stride == 1 else DEPTHWISE if is_grouped else POINTWISE
                relu = after is not None and after.op_type == "Relu"
                layers.append(convolution(kind, *self._convolution(node, kind, channels), relu))
            channels, stride = layers[-1].channels, stride * STRIDES[layers[-1].kind]
        _require(stride <= self._strides[-1], nodes[-1])  # Beyond it, a map's sides might be odd.
        self._add_chain(name, source, layers)
        return _Map(channels, stride)

    def _convolution(self, node: onnx.NodeProto, kind: int, inputs: int) -> tuple[np.ndarray, np.ndarray]:
        _require(node.op_type == "Conv", node)
        _require_window(node, kind)
        weights, bias = (self._weights[name] for name in node.input[1:])
        shape = (inputs, 1) if kind == DEPTHWISE else (len(bias), inputs)
        _require(weights.shape == (*shape, WINDOWS[kind], WINDOWS[kind]), node)
        _require(weights.dtype == np.float32, node)
        return weights[:, ::-1] if kind == STEM else weights, bias  # YuNet takes BGR

    def _add_chain(self, name: str, source: str, layers: list[Layer]) -> None:
        self.steps[name] = ChainStep(source, self._maps[source].stride, layers)


def _attributes(node: onnx.NodeProto) -> dict:
    return {attribute.name: onnx.helper.get_attribute_value(attribute) for attribute in node.attribute}


def _require_window(node: onnx.NodeProto, kind: int) -> None:
    given, window = _attributes(node), WINDOWS[kind]
    wanted = {
        "kernel_shape": (window, 1),
        "strides": (STRIDES[kind], 1),
        "pads": (window // 3, 0),
        "dilations": (1, 1),
    }
    for name, (value, default) in wanted.items():
        _require(set(given.get(name, [default])) == {value}, node)


def _require(holds: bool, node: onnx.NodeProto) -> None:
    if not holds:
        raise ValueError(f"its {node.op_type} into {node.output[0]} differs")
