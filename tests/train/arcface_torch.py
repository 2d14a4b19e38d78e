"""An oracle for arcface_torch's IResNet-18 that shares nothing with our network.

It makes a state dict with that project's parameter names and shapes, and computes features straight from it.
"""

import math

import torch
from torch.nn import functional

DIMS = 512
# Each block's name, input channels, output channels and stride. A stage has two, and the first downsamples.
BLOCKS = [
    ("layer1.0", 64, 64, 2),
    ("layer1.1", 64, 64, 1),
    ("layer2.0", 64, 128, 2),
    ("layer2.1", 128, 128, 1),
    ("layer3.0", 128, 256, 2),
    ("layer3.1", 256, 256, 1),
    ("layer4.0", 256, 512, 2),
    ("layer4.1", 512, 512, 1),
]


def random_state():
    """Returns a state dict in which no two layers are alike, so that any mix-up changes the features."""
    generator, state = torch.Generator().manual_seed(0), {}

    def uniform(low, high, *shape):
        return torch.empty(shape).uniform_(low, high, generator=generator)

    def add_weight(name, *shape):
        bound = math.sqrt(3 / math.prod(shape[1:]))  # This keeps the activations' variance about level.
        state[f"{name}.weight"] = uniform(-bound, bound, *shape)

    def add_norm(name, channels):
        state[f"{name}.weight"] = uniform(0.5, 1.5, channels)
        state[f"{name}.bias"] = uniform(-0.2, 0.2, channels)
        state[f"{name}.running_mean"] = uniform(-0.2, 0.2, channels)
        state[f"{name}.running_var"] = uniform(0.5, 1.5, channels)
        state[f"{name}.num_batches_tracked"] = torch.tensor(1000)

    add_weight("conv1", 64, 3, 3, 3)
    add_norm("bn1", 64)
    state["prelu.weight"] = uniform(0, 0.5, 64)
    for block, inputs, outputs, stride in BLOCKS:
        add_norm(f"{block}.bn1", inputs)
        add_weight(f"{block}.conv1", outputs, inputs, 3, 3)
        add_norm(f"{block}.bn2", outputs)
        state[f"{block}.prelu.weight"] = uniform(0, 0.5, outputs)
        add_weight(f"{block}.conv2", outputs, outputs, 3, 3)
        add_norm(f"{block}.bn3", outputs)
        if stride == 2:
            add_weight(f"{block}.downsample.0", outputs, inputs, 1, 1)
            add_norm(f"{block}.downsample.1", outputs)
    add_norm("bn2", 512)
    add_weight("fc", DIMS, 512 * 7 * 7)
    state["fc.bias"] = uniform(-0.2, 0.2, DIMS)
    add_norm("features", DIMS)
    return state


def features(state, pixels):
    """Returns what arcface_torch computes at inference for [n, 3, 112, 112] RGB values from 0 to 255."""

    def convolve(name, x, stride=1):
        weight = state[f"{name}.weight"]
        return functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)

    def normalize(name, x):
        tensors = (state[f"{name}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return functional.batch_norm(x, *tensors, eps=1e-5)

    x = convolve("conv1", (pixels / 255 - 0.5) / 0.5)
    x = functional.prelu(normalize("bn1", x), state["prelu.weight"])
    for block, _, _, stride in BLOCKS:
        residual = convolve(f"{block}.conv1", normalize(f"{block}.bn1", x))
        residual = functional.prelu(normalize(f"{block}.bn2", residual), state[f"{block}.prelu.weight"])
        residual = normalize(f"{block}.bn3", convolve(f"{block}.conv2", residual, stride))
        if stride == 2:
            x = normalize(f"{block}.downsample.1", convolve(f"{block}.downsample.0", x, stride))
        x = x + residual
    x = functional.linear(normalize("bn2", x).flatten(1), state["fc.weight"], state["fc.bias"])
    return normalize("features", x)
