"""Runs an ONNX graph with PyTorch's operators, so that an imported model runs on a GPU too."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import onnx
import torch
from onnx import numpy_helper
from torch import Tensor
from torch.nn import functional as F


class UnsupportedGraphError(Exception):
    """Names the operator or attribute that has no translation here."""


class _Step(NamedTuple):
    kind: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class TorchGraph:
    """Runs a graph on one float32 [n, 3, height, width] input. Layers run in `dtype`, channels last."""

    def __init__(self, model: onnx.ModelProto, device: str, dtype: torch.dtype = torch.float32) -> None:
        graph, self._dtype = model.graph, dtype
        self._input, self.outputs = graph.input[0].name, [output.name for output in graph.output]
        values = {array.name: torch.tensor(numpy_helper.to_array(array)) for array in graph.initializer}
        steps = []
        for node in graph.node:
            attributes = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
            if node.op_type == "Constant" and "value" in attributes:
                values[node.output[0]] = torch.tensor(numpy_helper.to_array(attributes["value"]))
            else:
                steps.append(_Step(node.op_type, list(node.input), node.output[0], attributes))
                _check(steps[-1])
        _make_batch_dynamic(steps, values, graph.input[0].type.tensor_type.shape.dim[0].dim_value)
        self._steps = _fold_batch_norms(steps, values, self.outputs)
        # Whole numbers are shapes. They stay on the CPU, since reading one from a GPU would wait for it.
        self._constants = {
            name: value.to(device, torch.float32) if value.is_floating_point() else value
            for name, value in values.items()
        }
        for step in self._steps:
            for name in self._constants.keys() & step.inputs if step.kind in _LAYERS else ():
                self._constants[name] = _channels_last(self._constants[name].to(dtype))
        last_use = {name: at for at, step in enumerate(self._steps) for name in step.inputs}
        self._last_reads = [
            {name for name in step.inputs if last_use[name] == at} - {*self.outputs}
            for at, step in enumerate(self._steps)
        ]
        self._operators: list[Callable[..., Tensor]] = [
            partial(_OPERATORS[step.kind], **step.attributes) for step in self._steps
        ]
        if (device, dtype) == ("cpu", torch.float32):
            self._use_cpu_layers()

    @torch.no_grad()
    def __call__(self, pixels: Tensor) -> list[Tensor]:
        values: dict[str, Any] = self._constants | {self._input: _channels_last(pixels), "": None}
        for step, operator, last_reads in zip(self._steps, self._operators, self._last_reads, strict=True):
            first, *others = (values[name] for name in step.inputs)
            first = first.to(self._dtype) if step.kind in _LAYERS else first
            values[step.output] = operator(first, *others)
            for name in last_reads - {""}:
                del values[name]
        return [values[name].float() for name in self.outputs]

    def _use_cpu_layers(self) -> None:
        from oneshot_dist.nn.cpu_layers import pointwise_conv, prelu_in_place  # Numba is slow to import

        for at, (last, step) in enumerate(pairwise(self._steps), 1):
            given = step.attributes
            is_padded = any(given.get("pads", ()))
            is_plain = {*given.get("strides", ()), given.get("group", 1)} == {1} and not is_padded
            is_last_reader = step.inputs[0] == last.output and last.output in self._last_reads[at]
            if step.kind == "Conv" and given.get("kernel_shape") == [1, 1] and is_plain:
                self._operators[at] = pointwise_conv
            elif (last.kind, step.kind) == ("Conv", "PRelu") and is_last_reader:
                self._operators[at] = prelu_in_place


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _check(step: _Step) -> None:
    if step.kind not in _OPERATORS:
        raise UnsupportedGraphError(step.kind)
    for name, allowed in _SUPPORTED_ATTRIBUTES.items():
        if step.attributes.get(name, allowed[0]) not in allowed:
            raise UnsupportedGraphError(f"{step.kind} with {name}={step.attributes[name]}")
    pads = step.attributes.get("pads", [])
    if pads[:2] != pads[2:]:
        raise UnsupportedGraphError(f"{step.kind} with uneven pads")


def _make_batch_dynamic(steps: list[_Step], values: dict[str, Tensor], fixed_batch: int) -> None:
    """Lets a graph that was exported with a fixed batch take any, by rewriting its constant shapes."""
    for step in steps:
        shape = values.get(step.inputs[1]) if step.kind == "Reshape" else None
        if shape is not None and shape[:1].tolist() == [fixed_batch]:
            step.inputs[1] = f"{step.output} shape"
            values[step.inputs[1]] = torch.tensor([0, *shape[1:].tolist()])  # 0 keeps the input's size.


def _fold_batch_norms(steps: list[_Step], values: dict[str, Tensor], outputs: list[str]) -> list[_Step]:
    """Folds each BatchNorm into the convolution before it, if nothing else reads that one's output."""
    reads = [*outputs, *(name for step in steps for name in step.inputs)]
    folded: list[_Step] = []
    for step in steps:
        last = folded[-1] if folded else step
        if (
            (last.kind, step.kind, step.inputs[0]) == ("Conv", "BatchNormalization", last.output)
            and reads.count(last.output) == 1
            and all(name in values for name in last.inputs[1:] + step.inputs[1:])
        ):
            weights, *bias = (values[name] for name in last.inputs[1:])
            gain, shift, mean, variance = (values[name] for name in step.inputs[1:])
            scale = gain / (variance + step.attributes.get("epsilon", 1e-5)).sqrt()
            names = f"{step.output} weights", f"{step.output} bias"
            values[names[0]] = weights * scale.view(-1, 1, 1, 1)
            values[names[1]] = (sum(bias) - mean) * scale + shift
            folded[-1] = last._replace(inputs=[last.inputs[0], *names], output=step.output)
        else:
            folded.append(step)
    return folded


def _conv(x: Tensor, weights: Tensor, bias: Tensor | None = None, **given: Any) -> Tensor:
    padding = given.get("pads", (0, 0))[:2]
    return F.conv2d(
        x, weights, bias, given.get("strides", 1), padding, given.get("dilations", 1), given.get("group", 1)
    )


def _pool(x: Tensor, average: bool, **given: Any) -> Tensor:
    window = given["kernel_shape"], given.get("strides", 1), given.get("pads", (0, 0))[:2]
    ceil_mode = bool(given.get("ceil_mode"))
    if average:
        return F.avg_pool2d(x, *window, ceil_mode, bool(given.get("count_include_pad")))
    return F.max_pool2d(x, *window, given.get("dilations", 1), ceil_mode)


def _batch_norm(
    x: Tensor, gain: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, **given: Any
) -> Tensor:
    return F.batch_norm(x, mean, variance, gain, shift, eps=given.get("epsilon", 1e-5))


def _reshape(x: Tensor, shape: Tensor, **_: Any) -> Tensor:
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _mean(x: Tensor, given: Tensor | None = None, axes: Any = None, keepdims: int = 1, **_: Any) -> Tensor:
    return x.mean(axes if given is None else given.tolist(), bool(keepdims))


def _norm(x: Tensor, given: Tensor | None = None, axes: Any = None, keepdims: int = 1, **_: Any) -> Tensor:
    return torch.linalg.vector_norm(x.float(), 2, axes if given is None else given.tolist(), bool(keepdims))


def _gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    index: list[Any] = [slice(None)] * x.ndim
    index[axis] = indices.tolist()
    return x[tuple(index)]


def _unsqueeze(x: Tensor, given: Tensor | None = None, axes: Any = None) -> Tensor:
    axes = axes if given is None else given.tolist()
    rank = x.ndim + len(axes)
    for axis in sorted(axis % rank for axis in axes):
        x = x.unsqueeze(axis)
    return x


def _clip(x: Tensor, lowest: Tensor | None = None, highest: Tensor | None = None, **given: Any) -> Tensor:
    """Before opset 11 the bounds were attributes, and since then they are inputs."""
    return x.clamp(given.get("min", lowest), given.get("max", highest))


_LAYERS = {"Conv", "Gemm", "MatMul", "PRelu"}
_SUPPORTED_ATTRIBUTES: dict[str, tuple[Any, ...]] = {
    "auto_pad": (b"NOTSET", b"VALID"),
    "alpha": (1.0,),
    "beta": (1.0,),
    "transA": (0,),
    "to": (onnx.TensorProto.FLOAT,),
}
_OPERATORS: dict[str, Callable[..., Tensor]] = {
    "Add": torch.add,
    "Sub": torch.sub,
    "Mul": torch.mul,
    "Div": torch.div,
    "MatMul": torch.matmul,
    "Relu": torch.relu,
    "Sigmoid": torch.sigmoid,
    "Conv": _conv,
    "BatchNormalization": _batch_norm,
    "Reshape": _reshape,
    "ReduceMean": _mean,
    "ReduceL2": _norm,
    "Gather": _gather,
    "Unsqueeze": _unsqueeze,
    "Clip": _clip,
    "Shape": lambda x, start=0, end=None: torch.tensor(x.shape[start:end]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape.tolist())),
    "Cast": lambda x, **_: x.float(),
    "Identity": lambda x: x,
    "Dropout": lambda x, *_, **__: x,
    "PRelu": lambda x, slopes: F.prelu(x, slopes.flatten()),
    "MaxPool": lambda x, **given: _pool(x, False, **given),
    "AveragePool": lambda x, **given: _pool(x, True, **given),
    "GlobalAveragePool": lambda x: x.mean((2, 3), keepdim=True),
    "Flatten": lambda x, axis=1: x.reshape(x.shape[:axis].numel(), -1),
    "Transpose": lambda x, perm: x.permute(perm),
    "Gemm": lambda x, w, bias=None, transB=0, **_: F.linear(x, w if transB else w.T, bias),
}
