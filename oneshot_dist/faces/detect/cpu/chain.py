"""Runs layers one after another a row at a time, so that what lies between them never leaves the cache."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np

from oneshot_dist.faces.detect.cpu.tiles import PIXELS, larger, load, multiply_add, spread, store
from oneshot_dist.faces.detect.layers import COLOURS, LANES, POINTWISE, POOL, STEM, STRIDES, WINDOWS, Layer

_KEPT = 3  # rows of each layer's input; after them lies a row of zeros
_SLACK = 2 * PIXELS + 1  # pixels past a row's end, for its last tile; one more, of zeros, lies before it
# A layer and its input. `numbers` and `rows` are where they start, and `pitch` is a row's floats a block.
_STEP = np.dtype(
    [(name, np.intp) for name in ("kind", "numbers", "height", "blocks", "width", "rows", "pitch")]
)

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


class Chain:
    """Safe to call from several threads."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        numbers = [_in_order_of_use(layer) for layer in layers]
        self._layers = list(zip(layers, map(len, numbers), strict=True))
        self._numbers = np.concatenate(numbers, out=_aligned_zeros(sum(map(len, numbers))))

    def __call__(self, image: np.ndarray, height: int, width: int) -> np.ndarray:
        """[height, blocks, width, LANES] in and out. A stem takes one block of 3, filled out with zeros."""
        plan, numbers, rows, (_, blocks, _, lanes) = [], 0, 0, image.shape
        for layer, size in self._layers:
            pitch = (1 + width + _SLACK) * LANES
            plan.append((layer.kind, numbers, height, blocks, width, rows, pitch))
            numbers, rows = numbers + size, rows + (_KEPT + 1) * blocks * pitch
            height, blocks, width = (
                height // STRIDES[layer.kind],
                layer.channels // LANES,
                width // STRIDES[layer.kind],
            )
        plan.append((0, 0, height, blocks, width, rows, pitch := (1 + width + _SLACK) * LANES))
        kept = _aligned_zeros(rows + _KEPT * blocks * pitch)
        made = np.empty((height, blocks, width * LANES), np.float32)
        _run(image.reshape(*image.shape[:2], -1), lanes, np.array(plan, _STEP), self._numbers, kept, made)
        return made.reshape(height, blocks, width, LANES)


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
    """Their sum, with each coarse pixel covering 2 x 2 fine ones."""
    total = np.empty_like(fine)
    for row, block, pixel in np.ndindex(fine.shape[:3]):
        for lane in range(LANES):
            total[row, block, pixel, lane] = (
                fine[row, block, pixel, lane] + coarse[row // 2, block, pixel // 2, lane]
            )
    return total


def _aligned_zeros(size: int) -> np.ndarray:
    """A load across two cache lines costs double."""
    spare = np.zeros(size + LANES, np.float32)
    return spare[-spare.ctypes.data // 4 % LANES :][:size]


@_compiled
def _run(
    image: np.ndarray, lanes: int, steps: np.ndarray, numbers: np.ndarray, kept: np.ndarray, made: np.ndarray
) -> None:
    """The deepest layer that can make a row goes first, so no row is replaced before its last use."""
    arrived, last = np.zeros(len(steps), np.intp), len(steps) - 1
    for row in range(steps[0].height):
        for block in range(image.shape[1]):
            target = kept[_start(steps[0], row, block) + lanes :][: image.shape[2]]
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
            _make_row(step, top, after, due, numbers, kept)
            arrived[at + 1] += 1
            if at + 1 < last:
                at += 1
                continue
            for block in range(after.blocks):
                _copy(kept[_start(after, due, block) + LANES :], made[due, block])


@_compiled
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for each in range(min(len(source), len(target))):  # either may be the shorter
        target[each] = source[each]


@_compiled
def _start(step: Any, row: int, block: int) -> int:
    return step.rows + ((row % _KEPT if 0 <= row < step.height else _KEPT) * step.blocks + block) * step.pitch


@_compiled
def _make_row(step: Any, top: int, after: Any, row: int, numbers: np.ndarray, kept: np.ndarray) -> None:
    """Each kind has its own loop, so that the distance between pixels is a constant in it."""
    kind, first, inputs, pitch = step.kind, step.numbers, step.blocks * LANES, step.pitch
    rows = _start(step, top, 0), _start(step, top + 1, 0), _start(step, top + 2, 0)
    width, blocks, target, apart = after.width, after.blocks, _start(after, row, 0) + LANES, after.pitch
    for pixel in range(0, width, PIXELS):
        own = first
        for block in range(blocks):
            if kind == POOL:
                left = block * pitch + (2 * pixel + 1) * LANES
                total = load(kept, rows[0] + left, 2 * LANES)
                for corner in (rows[0] + LANES, rows[1], rows[1] + LANES):
                    total = larger(total, load(kept, corner + left, 2 * LANES))
            else:
                total, weight = load(numbers, own + LANES, 0), own + 2 * LANES
                if kind == STEM:
                    for start in rows:
                        for value in range(3 * COLOURS):
                            values = spread(kept, start + 2 * pixel * COLOURS + value, 2 * COLOURS)
                            total, weight = _weighted(total, values, numbers, weight)
                elif kind == POINTWISE:
                    start = rows[0] + (pixel + 1) * LANES
                    for value in range(inputs):
                        values = spread(kept, start + value // LANES * pitch + value % LANES, LANES)
                        total, weight = _weighted(total, values, numbers, weight)
                else:
                    for start in rows:
                        for across in range(3):
                            values = load(kept, start + block * pitch + (pixel + across) * LANES, LANES)
                            total, weight = _weighted(total, values, numbers, weight)
                total, own = larger(total, load(numbers, own, 0)), weight
            store(kept, target + block * apart + pixel * LANES, LANES, total)
    for block in range(blocks):  # the last tile may have run over the border
        for lane in range(LANES):
            kept[target + block * apart + width * LANES + lane] = 0


@numba.njit(inline="always")
def _weighted(total: Any, values: Any, numbers: np.ndarray, weight: int) -> tuple[Any, int]:
    return multiply_add(values, load(numbers, weight, 0), total), weight + LANES
