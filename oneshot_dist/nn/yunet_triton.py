"""YuNet's layers on a GPU, each as one Triton kernel that works at any image size.

Feature maps are [images, height, width, channels], in fp16. YuNet does little arithmetic on large maps,
so its speed is set by how often they are read and written. A pointwise convolution, the depthwise one after
it, the ReLU and any pooling are therefore one kernel, which reads its input once and writes its output once.
"""

import triton
import triton.language as tl
from torch import Tensor
from torch.nn import functional as F

_TILE_PIXELS = 128
_LEAST_DEPTH = 16  # tensor cores multiply no shorter rows


class Stem:
    """The first layer: a 3 x 3 convolution of stride 2 over RGB bytes, and a ReLU."""

    def __init__(self, weights: Tensor, bias: Tensor) -> None:
        """`weights` are [outputs, 3, 3, 3] as for `conv2d`, and on the device that the layer runs on."""
        self._weights, self._bias = weights, bias
        by_input = weights.permute(2, 3, 1, 0).flatten(0, 2)
        self._matrix = F.pad(by_input, (0, 0, 0, 2 * _LEAST_DEPTH - len(by_input))).half().contiguous()

    def __call__(self, images: Tensor) -> Tensor:
        return self.fused(images) if images.is_cuda else self.plain(images)

    def plain(self, images: Tensor) -> Tensor:
        maps = F.conv2d(images.permute(0, 3, 1, 2).float(), self._weights, self._bias, stride=2, padding=1)
        return maps.relu().permute(0, 2, 3, 1)

    def fused(self, images: Tensor) -> Tensor:
        count, height, width, _ = images.shape
        maps = self._matrix.new_empty(count, height // 2, width // 2, len(self._bias))
        pixels = maps[..., 0].numel()
        _stem_kernel[(triton.cdiv(pixels, _TILE_PIXELS),)](
            images, self._matrix, self._bias, maps, pixels, height, width, len(self._bias), _TILE_PIXELS
        )
        return maps


class SeparableUnit:
    """A pointwise convolution and a depthwise 3 x 3 one, then optionally a ReLU and a 2 x 2 max pool."""

    def __init__(
        self,
        pointwise: tuple[Tensor, Tensor],
        depthwise: tuple[Tensor, Tensor],
        relu: bool,
        pool: bool,
    ) -> None:
        """Each pair is the weights, as for `conv2d`, and the bias."""
        self._pointwise, self._depthwise, self._relu, self._pool = pointwise, depthwise, relu, pool
        # Together the two are one dense 3 x 3 convolution, which runs on tensor cores.
        taps = depthwise[0].flatten(1).T  # [9, outputs]
        self._matrices = (pointwise[0].flatten(1).T * taps[:, None]).half().contiguous()
        # The padding is added after the pointwise bias, so a tap brings that bias only from inside the map.
        tap_biases = F.pad(taps * pointwise[1], (0, 0, 0, _LEAST_DEPTH - len(taps)))
        self._tap_biases = tap_biases.half().contiguous()

    def __call__(self, maps: Tensor) -> Tensor:
        return self.fused(maps) if maps.is_cuda else self.plain(maps)

    def plain(self, maps: Tensor) -> Tensor:
        maps = F.conv2d(maps.permute(0, 3, 1, 2), *self._pointwise)
        maps = F.conv2d(maps, *self._depthwise, padding=1, groups=maps.shape[1])
        maps = (maps.relu() if self._relu else maps).permute(0, 2, 3, 1)
        return max_pool(maps) if self._pool else maps

    def fused(self, maps: Tensor) -> Tensor:
        count, height, width, inputs = maps.shape
        outputs, window = self._matrices.shape[2], 2 if self._pool else 1
        output = maps.new_empty(count, height // window, width // window, outputs)
        pixels = output[..., 0].numel()
        _separable_kernel[(triton.cdiv(pixels, _TILE_PIXELS),)](
            maps.contiguous(), self._matrices, self._tap_biases, self._depthwise[1], output,
            pixels, height, width, inputs, outputs, window, self._relu, _TILE_PIXELS,
        )  # fmt: skip
        return output


def max_pool(maps: Tensor) -> Tensor:
    return _in_blocks_of_four(maps).amax((2, 4))


def add_upsampled(fine: Tensor, coarse: Tensor) -> Tensor:
    """Returns their sum, with each coarse pixel covering 2 x 2 fine ones."""
    return (_in_blocks_of_four(fine) + coarse[:, :, None, :, None]).reshape(fine.shape)


def _in_blocks_of_four(maps: Tensor) -> Tensor:
    return maps.unflatten(2, (-1, 2)).unflatten(1, (-1, 2))


# Sizes are not specialised on, so that a new image size never compiles a kernel again.
_any_size = triton.jit(do_not_specialize=["count", "height", "width"])


@_any_size
def _stem_kernel(
    images: tl.tensor, matrix: tl.tensor, bias: tl.tensor, output: tl.tensor,
    count: tl.tensor, height: tl.tensor, width: tl.tensor, OUTPUTS: tl.constexpr, PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    pixels = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[:, None]
    channels = tl.arange(0, OUTPUTS)[None, :]
    # The images lie one below another, so `row` counts through all of them.
    row, column = 2 * (pixels // (width // 2)), 2 * (pixels % (width // 2))
    # A window is 3 runs of 9 bytes. The sides are even, so it can overhang only at the top and the left.
    values = tl.arange(0, 32)[None, :]
    down, across = values // 9 - 1, values % 9 - 3
    inside = (pixels < count) & (values < 27) & (row % height + down >= 0) & (3 * column + across >= 0)
    windows = tl.load(images + ((row + down) * width + column) * 3 + across, inside, 0)
    weights = tl.load(matrix + tl.arange(0, 32)[:, None] * OUTPUTS + channels)
    total = tl.dot(windows.to(weights.dtype), weights) + tl.load(bias + channels)
    tl.store(output + pixels * OUTPUTS + channels, tl.maximum(total, 0), pixels < count)


@_any_size
def _separable_kernel(
    maps: tl.tensor, matrices: tl.tensor, tap_biases: tl.tensor, bias: tl.tensor, output: tl.tensor,
    count: tl.tensor, height: tl.tensor, width: tl.tensor,
    INPUTS: tl.constexpr, OUTPUTS: tl.constexpr, WINDOW: tl.constexpr, RELU: tl.constexpr,
    PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    pixels = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)[:, None]
    inputs, outputs, taps = tl.arange(0, INPUTS), tl.arange(0, OUTPUTS)[None, :], tl.arange(0, 16)
    biases = tl.load(tap_biases + taps[:, None] * OUTPUTS + outputs)
    largest = tl.full((PIXELS, OUTPUTS), float("-inf"), tl.float32)
    for corner in range(WINDOW * WINDOW):
        row = pixels // (width // WINDOW) * WINDOW + corner // WINDOW
        column = pixels % (width // WINDOW) * WINDOW + corner % WINDOW
        image_row = row % height
        inside = _is_inside(image_row, column, taps[None, :], height, width)
        total = tl.dot(inside.to(biases.dtype), biases)
        for tap in range(9):
            place = (row + tap // 3 - 1) * width + column + tap % 3 - 1
            is_read = (pixels < count) & _is_inside(image_row, column, tap, height, width)
            values = tl.load(maps + place * INPUTS + inputs[None, :], is_read, 0)
            weights = tl.load(matrices + (tap * INPUTS + inputs[:, None]) * OUTPUTS + outputs)
            total = tl.dot(values, weights, total)
        largest = tl.maximum(largest, total)
    largest += tl.load(bias + outputs)
    tl.store(output + pixels * OUTPUTS + outputs, tl.maximum(largest, 0) if RELU else largest, pixels < count)


@triton.jit
def _is_inside(
    row: tl.tensor, column: tl.tensor, tap: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tensor:
    y, x = row + tap // 3 - 1, column + tap % 3 - 1
    return (y >= 0) & (y < height) & (x >= 0) & (x < width)
