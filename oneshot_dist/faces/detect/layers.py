"""Describes the four kinds of layer in YuNet, and the steps that its graph makes of them."""

from typing import NamedTuple

import numpy as np

COLOURS = 3
LANES = 16  # every layer has a multiple of this many channels, which the kernels work on at once
STEM, POINTWISE, DEPTHWISE, POOL = range(4)
WINDOWS, STRIDES = (3, 1, 3, 2), (2, 1, 1, 2)  # by kind; a window of 3 is padded with zeros


class Layer(NamedTuple):
    kind: int
    channels: int  # of its output
    weights: np.ndarray  # [outputs, inputs, window, window]; a stem's take RGB, and a pool has none
    bias: np.ndarray
    relu: bool


def convolution(kind: int, weights: np.ndarray, bias: np.ndarray, relu: bool) -> Layer:
    if len(bias) % LANES:
        raise ValueError(f"a layer has {len(bias)} channels")
    return Layer(kind, len(bias), weights, bias, relu)


def pool(channels: int) -> Layer:
    return Layer(POOL, channels, np.zeros(0, np.float32), np.zeros(0, np.float32), relu=False)


class ChainStep(NamedTuple):
    """Layers that run one after another on the map called `source`."""

    source: str
    stride: int  # of that map, in the photo's pixels
    layers: list[Layer]


class MergeStep(NamedTuple):
    """Adds the map called `fine` to the one called `coarse`, which is first enlarged to twice its sides."""

    fine: str
    coarse: str


class Plan(NamedTuple):
    """The whole network. Each step makes the map of its name, from the photo or from earlier steps."""

    photo: str
    steps: dict[str, ChainStep | MergeStep]
    heads: list[str]  # one map for each stride
