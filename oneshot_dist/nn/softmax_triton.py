"""`softmax_step` for a GPU.

One pass reduces the logits, tile by tile, to a log-sum-exp. A second recomputes them a chunk of
classes at a time and writes the loss's slope at each; those give the feature gradient, and a last
product applies SGD in its epilogue, so the weight gradient never reaches memory.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from oneshot_dist.nn.softmax_plain import ClassRows, Sgd, SoftmaxProblem

# Chosen by a sweep on an H100.
REDUCE_TILES: dict[str, Any] = {"SAMPLES": 128, "CLASSES": 128, "STEP": 64, "num_warps": 4, "num_stages": 3}
SLOPE_TILES: dict[str, Any] = {"SAMPLES": 128, "CLASSES": 128, "STEP": 64, "num_warps": 4, "num_stages": 3}
UPDATE_TILES: dict[str, Any] = {"CLASSES": 64, "COLUMNS": 128, "STEP": 64, "num_warps": 4, "num_stages": 4}
CHUNK_LOGITS = 1 << 26
_REDUCE_CLASSES = 1 << 20  # a launch; also keeps offsets within 32 bits up to 2,048 dimensions

_LOG2_E = tl.constexpr(1.4426950408889634)
_NO_LOGIT = tl.constexpr(-1e30)


def softmax_step(problem: SoftmaxProblem, rows: ClassRows, sgd: Sgd) -> Tensor | None:
    features, inverse_norms = problem.features.contiguous(), problem.inverse_norms
    (batch, dims), classes = features.shape, len(rows.weights)
    shift, target_gradient = problem.resolve(slice(None), _rival_logsumexp(problem, features, rows.operands))

    chunk_size = min(max(CHUNK_LOGITS // batch // 256, 1) * 256, _REDUCE_CLASSES)
    width = triton.cdiv(max(1, min(chunk_size, classes)), 256) * 256  # whole tiles, so stores need no mask
    sample_tiles = triton.cdiv(batch, SLOPE_TILES["SAMPLES"])
    slopes = features.new_empty(batch, width)
    radial = None if inverse_norms is None else rows.weights.new_empty(sample_tiles, width)
    gradient = rows.weights.new_zeros(batch, dims) if problem.wants_feature_gradient else None
    for start in range(0, classes, chunk_size):
        count = min(chunk_size, classes - start)
        operands = rows.operands[start : start + count]
        _slopes_kernel[sample_tiles, triton.cdiv(count, SLOPE_TILES["CLASSES"])](
            features, operands, None if inverse_norms is None else inverse_norms[start:], problem.targets,
            shift, target_gradient, slopes, radial, batch, count, start, width, dims, **SLOPE_TILES,
        )  # fmt: skip
        if gradient is not None:
            gradient += slopes[:, :count] @ operands
        grid = triton.cdiv(dims, UPDATE_TILES["COLUMNS"]), triton.cdiv(count, UPDATE_TILES["CLASSES"])
        decay = sgd.decay[start : start + count]
        _update_kernel[grid](
            slopes, features, rows.weights[start:], rows.velocity[start:], operands,
            decay if radial is None else decay - radial[:, :count].sum(0),
            sgd.rate, sgd.momentum, batch, count, width, dims, **UPDATE_TILES,
        )  # fmt: skip
    return gradient


def _rival_logsumexp(problem: SoftmaxProblem, features: Tensor, operands: Tensor) -> Tensor:
    batch, dims = features.shape
    total = torch.full((batch,), -torch.inf, device=features.device)
    for start in range(0, len(operands), _REDUCE_CLASSES):
        count = min(_REDUCE_CLASSES, len(operands) - start)
        grid = triton.cdiv(batch, REDUCE_TILES["SAMPLES"]), triton.cdiv(count, REDUCE_TILES["CLASSES"])
        by_tile = total.new_empty(grid[1], batch)
        inverse_norms = None if problem.inverse_norms is None else problem.inverse_norms[start:]
        _reduce_kernel[grid](
            features, operands[start:], inverse_norms, problem.targets, by_tile,
            batch, count, start, dims, **REDUCE_TILES,
        )  # fmt: skip
        total = total.logaddexp(by_tile.logsumexp(0))
    return total


@triton.jit
def _products(
    features: tl.tensor, operands: tl.tensor, samples: tl.tensor, classes: tl.tensor,
    batch: tl.tensor, count: tl.tensor, DIMS: tl.constexpr, STEP: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """[samples, classes]. Rows past the end repeat the last one, and the caller ignores them."""
    step = tl.arange(0, STEP)
    left = features + tl.minimum(samples, batch - 1)[:, None] * DIMS + step[None, :]
    right = operands + tl.minimum(classes, count - 1)[None, :] * DIMS + step[:, None]
    total = tl.zeros((samples.shape[0], classes.shape[0]), tl.float32)
    for at in range(0, DIMS, STEP):
        if DIMS % STEP == 0:
            total = tl.dot(tl.load(left + at), tl.load(right + at), total)
        else:
            inside = at + step < DIMS
            total = tl.dot(
                tl.load(left + at, inside[None, :], 0.0), tl.load(right + at, inside[:, None], 0.0), total
            )
    return total


@triton.jit(do_not_specialize=["count", "first"])
def _reduce_kernel(
    features: tl.tensor, operands: tl.tensor, inverse_norms: tl.tensor, targets: tl.tensor,
    by_tile: tl.tensor, batch: tl.tensor, count: tl.tensor, first: tl.tensor,
    DIMS: tl.constexpr, SAMPLES: tl.constexpr, CLASSES: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    samples = tl.program_id(0) * SAMPLES + tl.arange(0, SAMPLES)
    classes = tl.program_id(1) * CLASSES + tl.arange(0, CLASSES)
    logits = _products(features, operands, samples, classes, batch, count, DIMS, STEP)
    if inverse_norms is not None:
        logits *= tl.load(inverse_norms + classes, classes < count, 0.0)[None, :]
    own = (tl.load(targets + samples, samples < batch, -1) - first).to(tl.int32)
    logits = tl.where((classes < count)[None, :] & (classes[None, :] != own[:, None]), logits, _NO_LOGIT)
    peak = tl.maximum(tl.max(logits, 1), _NO_LOGIT / 2)  # so that a tile with no rival sums to zero
    total = tl.sum(tl.exp2(logits * _LOG2_E - (peak * _LOG2_E)[:, None]), 1)
    tl.store(by_tile + tl.program_id(1) * batch + samples, peak + tl.log(total), samples < batch)


@triton.jit(do_not_specialize=["count", "first"])
def _slopes_kernel(
    features: tl.tensor, operands: tl.tensor, inverse_norms: tl.tensor, targets: tl.tensor,
    shifts: tl.tensor, target_gradients: tl.tensor, slopes: tl.tensor, radial: tl.tensor,
    batch: tl.tensor, count: tl.tensor, first: tl.tensor, width: tl.tensor,
    DIMS: tl.constexpr, SAMPLES: tl.constexpr, CLASSES: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    samples = tl.program_id(0) * SAMPLES + tl.arange(0, SAMPLES)
    classes = tl.program_id(1) * CLASSES + tl.arange(0, CLASSES)
    logits = _products(features, operands, samples, classes, batch, count, DIMS, STEP)
    if inverse_norms is not None:
        inverse = tl.load(inverse_norms + classes, classes < count, 0.0)
        logits *= inverse[None, :]
    real = samples < batch
    own = (tl.load(targets + samples, real, -1) - first).to(tl.int32)
    slope = tl.exp2(logits * _LOG2_E - (tl.load(shifts + samples, real, -_NO_LOGIT) * _LOG2_E)[:, None])
    own_slope = tl.load(target_gradients + samples, real, 0.0)
    slope = tl.where(classes[None, :] == own[:, None], own_slope[:, None], slope)
    if inverse_norms is not None:
        # Normalising a row removes its gradient's part along the row, which acts as a decay.
        along = tl.sum(slope * logits, 0) * inverse * inverse
        tl.store(radial + tl.program_id(0) * width + classes, along)
        slope *= inverse[None, :]
    tl.store(slopes + samples[:, None] * width + classes[None, :], slope, real[:, None])


@triton.jit(do_not_specialize=["count"])
def _update_kernel(
    slopes: tl.tensor, features: tl.tensor, weights: tl.tensor, velocity: tl.tensor, operands: tl.tensor,
    decay: tl.tensor, rate: tl.tensor, momentum: tl.tensor,
    batch: tl.tensor, count: tl.tensor, width: tl.tensor,
    DIMS: tl.constexpr, CLASSES: tl.constexpr, COLUMNS: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    classes = tl.program_id(1) * CLASSES + tl.arange(0, CLASSES)
    gradient = tl.zeros((CLASSES, COLUMNS), tl.float32)
    for at in range(0, batch, STEP):
        samples = at + tl.arange(0, STEP)
        real = samples < batch
        left = tl.load(slopes + samples[None, :] * width + classes[:, None], real[None, :], 0.0)
        inside = real[:, None] & (columns < DIMS)[None, :]
        right = tl.load(features + samples[:, None] * DIMS + columns[None, :], inside, 0.0)
        gradient = tl.dot(left, right, gradient)
    cells = classes[:, None] * DIMS + columns[None, :]
    inside = (classes < count)[:, None] & (columns < DIMS)[None, :]
    row = tl.load(weights + cells, inside)
    gradient += tl.load(decay + classes, classes < count)[:, None] * row
    gradient += momentum * tl.load(velocity + cells, inside).to(tl.float32)
    row -= tl.load(rate) * gradient
    tl.store(velocity + cells, gradient, inside)
    tl.store(weights + cells, row, inside)
    tl.store(operands + cells, row, inside)
