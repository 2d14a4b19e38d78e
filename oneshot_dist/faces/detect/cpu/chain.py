"""Runs layers one after another a row at a time, so that what lies between them never leaves the cache."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from oneshot_dist.faces.detect.cpu.tiles import PIXELS, larger, load, multiply_add, spread, store
from oneshot_dist.faces.detect.layers import COLOURS, LANES, POINTWISE, POOL, STEM, STRIDES, WINDOWS, Layer

_RING = 3  # Each layer's input is a ring buffer of this many rows, followed by a row of zeros.
_SLACK = 2 * PIXELS + 1  # pixels past a row's end, for its last tile; one more, of zeros, lies before it
# A step describes a layer and its input. `params` and `rows` are the offsets of the layer's parameters
# and of its input rows, and `pitch` is the number of floats in one block of one row.
_STEP = np.dtype(
    [(name, np.intp) for name in ("kind", "params", "height", "blocks", "width", "rows", "pitch")]
)

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


class Chain:
    """Runs a sequence of layers as one kernel. It is safe to call from several threads."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        params = [_in_order_of_use(layer) for layer in layers]
        self._layers = list(zip(layers, map(len, params), strict=True))
        self._params = np.concatenate(params, out=_aligned_zeros(sum(map(len, params))))

    def __call__(self, image: np.ndarray, height: int, width: int) -> np.ndarray:
        """Runs the layers on a [height, blocks, width, LANES] map, and returns another in that layout.

        A stem takes one block of 3 colours instead, which is padded with zeros to `height` and `width`.
        """
        plan, params, rows, (_, blocks, _, lanes) = [], 0, 0, image.shape
        for layer, size in self._layers:
            pitch = (1 + width + _SLACK) * LANES
            plan.append((layer.kind, params, height, blocks, width, rows, pitch))
            params, rows = params + size, rows + (_RING + 1) * blocks * pitch
            height, width = height // STRIDES[layer.kind], width // STRIDES[layer.kind]
            blocks = layer.channels // LANES
        plan.append((0, 0, height, blocks, width, rows, pitch := (1 + width + _SLACK) * LANES))
        buffer = _aligned_zeros(rows + _RING * blocks * pitch)
        out = np.empty((height, blocks, width * LANES), np.float32)
        flat = image.reshape(*image.shape[:2], -1)
        _run(flat, lanes, np.array(plan, _STEP), self._params, buffer, out)
        return out.reshape(height, blocks, width, LANES)


def _in_order_of_use(layer: Layer) -> np.ndarray:
    """For each block of LANES channels, lays out the least output, the bias, and then the weights."""
    if layer.kind == POOL:
        return layer.weights
    floor = np.full_like(layer.bias, 0 if layer.relu else -np.inf)
    weights = layer.weights.transpose(0, 2, 3, 1).reshape(layer.channels, -1)
    by_channel = np.column_stack([floor, layer.bias, weights])
    return by_channel.reshape(layer.channels // LANES, LANES, -1).swapaxes(1, 2).ravel()


@_compiled
def merged(fine: np.ndarray, coarse: np.ndarray) -> np.ndarray:
    """Returns the sum of two maps, with each coarse pixel covering 2 x 2 fine ones."""
    total = np.empty_like(fine)
    for row, block, pixel in np.ndindex(fine.shape[:3]):
        for lane in range(LANES):
            total[row, block, pixel, lane] = (
                fine[row, block, pixel, lane] + coarse[row // 2, block, pixel // 2, lane]
            )
    return total


def _aligned_zeros(size: int) -> np.ndarray:
    """Returns zeros that start on a cache line, since a load across two lines costs double."""
    spare = np.zeros(size + LANES, np.float32)
    return spare[-spare.ctypes.data // 4 % LANES :][:size]


@_compiled
def _run(
    image: np.ndarray, lanes: int, steps: np.ndarray, params: np.ndarray, buffer: np.ndarray, out: np.ndarray
) -> None:
    """Passes the image's rows through the layers and writes the last layer's rows to `out`.

    The deepest layer that can make a row goes first, so no row is replaced before its last use.
    """
    arrived, last = np.zeros(len(steps), np.intp), len(steps) - 1
    for row in range(steps[0].height):
        for block in range(image.shape[1]):
            target = buffer[_start(steps[0], row, block) + lanes :][: image.shape[2]]
            if row < len(image):
                _copy(image[row, block], target)
            else:
                target[:] = 0
        arrived[0], at = row + 1, 0
        while at >= 0:
            step, after, due = steps[at], steps[at + 1], arrived[at + 1]
            top = due * STRIDES[step.kind] - WINDOWS[step.kind] // 3
            if due == after.height or arrived[at] < min(top + WINDOWS[step.kind], step.height):
                at -= 1
                continue
            _make_row(step, top, after, due, params, buffer)
            arrived[at + 1] += 1
            if at + 1 < last:
                at += 1
                continue
            for block in range(after.blocks):
                _copy(buffer[_start(after, due, block) + LANES :], out[due, block])


@_compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(min(len(source), len(target))):  # either may be the shorter
        target[index] = source[index]


@_compiled
def _start(step: Any, row: int, block: int) -> int:
    """Returns where a block of a step's input row starts in the buffer. Rows outside the map are zeros."""
    return step.rows + ((row % _RING if 0 <= row < step.height else _RING) * step.blocks + block) * step.pitch


@_compiled
def _make_row(step: Any, top: int, after: Any, row: int, params: np.ndarray, buffer: np.ndarray) -> None:
    """Computes one row of a layer's output, into the input buffer of the step `after`.

    Each kind of layer has its own loop, so that the distance between pixels is a constant in it.
    """
    kind, first, inputs, pitch = step.kind, step.params, step.blocks * LANES, step.pitch
    rows = _start(step, top, 0), _start(step, top + 1, 0), _start(step, top + 2, 0)
    width, blocks, target, apart = after.width, after.blocks, _start(after, row, 0) + LANES, after.pitch
    for pixel in range(0, width, PIXELS):
        block_start = first
        for block in range(blocks):
            if kind == POOL:
                left = block * pitch + (2 * pixel + 1) * LANES
                total = load(buffer, rows[0] + left, 2 * LANES)
                for corner in (rows[0] + LANES, rows[1], rows[1] + LANES):
                    total = larger(total, load(buffer, corner + left, 2 * LANES))
            else:
                total, weight = load(params, block_start + LANES, 0), block_start + 2 * LANES
                if kind == STEM:
                    for start in rows:
                        for value in range(3 * COLOURS):
                            values = spread(buffer, start + 2 * pixel * COLOURS + value, 2 * COLOURS)
                            total, weight = _weighted(total, values, params, weight)
                elif kind == POINTWISE:
                    start = rows[0] + (pixel + 1) * LANES
                    for value in range(inputs):
                        values = spread(buffer, start + value // LANES * pitch + value % LANES, LANES)
                        total, weight = _weighted(total, values, params, weight)
                else:
                    for start in rows:
                        for across in range(3):
                            values = load(buffer, start + block * pitch + (pixel + across) * LANES, LANES)
                            total, weight = _weighted(total, values, params, weight)
                total, block_start = larger(total, load(params, block_start, 0)), weight
            store(buffer, target + block * apart + pixel * LANES, LANES, total)
    for block in range(blocks):  # the last tile may have run over the border
        for lane in range(LANES):
            buffer[target + block * apart + width * LANES + lane] = 0


@numba.njit(inline="always")
def _weighted(total: Any, values: Any, params: np.ndarray, weight: int) -> tuple[Any, int]:
    return multiply_add(values, load(params, weight, 0), total), weight + LANES
