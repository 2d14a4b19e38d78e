"""Faster forms of two layers, for fp32 inference on a CPU."""

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def pointwise_conv(x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """Runs a 1 x 1 convolution on oneDNN.

    For a small batch on one thread, PyTorch would choose a slower kernel.
    """
    return torch.mkldnn_convolution(x, weights, bias, (0, 0), (1, 1), (1, 1), 1)


def prelu_in_place(x: Tensor, slopes: Tensor) -> Tensor:
    """Applies PReLU in place.

    PyTorch has no such form, and a second copy of the activations pushes the first out of the cache.
    """
    if not x.is_contiguous(memory_format=torch.channels_last):
        return F.prelu(x, slopes.flatten())
    channels = x.shape[1]
    _leak(x.movedim(1, -1).view(-1, channels).numpy(), slopes.flatten().expand(channels).contiguous().numpy())
    return x


@numba.njit(cache=True, nogil=True)
def _leak(pixels: np.ndarray, slopes: np.ndarray) -> None:
    for pixel in range(len(pixels)):
        for channel in range(len(slopes)):
            value = pixels[pixel, channel]
            pixels[pixel, channel] = value * (np.float32(1) if value > 0 else slopes[channel])
