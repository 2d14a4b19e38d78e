"""Implements `softmax_plain.softmax_step` for a GPU. The number of dimensions must be a multiple of 8.

One pass reduces the logits, tile by tile, to a log-sum-exp. A second recomputes them a chunk of classes at a
time and writes the loss's gradient at each; those give the feature gradient, and a last product applies SGD
in its epilogue, so the weight gradient never reaches memory.

Tiles move through tensor descriptors, which read zeros and drop writes past a matrix's edge.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Value
from triton.language import tensor_descriptor as Tiles
from triton.tools.tensor_descriptor import TensorDescriptor

from oneshot_dist.nn.softmax_plain import ClassRows, Sgd, SoftmaxProblem

# From a sweep on an H100. Two programs fit on a multiprocessor, so each hides the other's epilogue.
_TILE, _STEP = 128, 64
_LAUNCH: dict[str, Any] = {"TILE": _TILE, "STEP": _STEP, "num_warps": 4, "num_stages": 3}
_CHUNK_LOGITS = 1 << 27
_REDUCE_CLASSES = 1 << 20

_LOG2_E = tl.constexpr(1.4426950408889634)
_NO_LOGIT = tl.constexpr(-1e30)


def softmax_step(problem: SoftmaxProblem, rows: ClassRows, sgd: Sgd) -> Tensor | None:
    features, inverse_norms = problem.features.contiguous(), problem.inverse_norms
    (batch, dims), classes = features.shape, len(rows.weights)
    negatives = _negative_logsumexp(problem, features, rows.operands)
    shift, target_gradient = problem.resolve(slice(None), negatives)
    gradient = rows.weights.new_zeros(batch, dims) if problem.wants_feature_gradient else None
    if not classes:
        return gradient

    class_tiles = min(max(_CHUNK_LOGITS // batch // _TILE, 1), triton.cdiv(classes, _TILE), 1 << 15)
    chunk, sample_tiles = class_tiles * _TILE, triton.cdiv(batch, _TILE)
    logit_grads = features.new_empty(2, batch, chunk)
    radial = [None, None] if inverse_norms is None else list(rows.weights.new_empty(2, sample_tiles, chunk))
    writing, reading = (
        [_tiles(matrix, *shape) for matrix in logit_grads] for shape in ((_TILE, _TILE), (_STEP, _TILE))
    )
    inputs = (
        _tiles(features, _TILE, _STEP),
        _tiles(rows.operands, _TILE, _STEP),
        _tiles(features, _STEP, _TILE),
    )
    state = [_tiles(matrix, _TILE, _TILE // 2) for matrix in rows]
    # Logit gradients are bound by arithmetic and updates by memory, so each launch mixes one chunk's
    # logit gradients with the update of the chunk before.
    for number, first in enumerate(range(0, classes + chunk, chunk)):
        now, before = number % 2, 1 - number % 2
        _second_pass_kernel[sample_tiles + triton.cdiv(dims, _TILE), class_tiles](
            *inputs, *state, writing[now], reading[before], radial[now], radial[before],
            inverse_norms, problem.targets, shift, target_gradient, sgd.decay, sgd.rate, sgd.momentum,
            batch, classes, first, chunk, dims, **_LAUNCH,
        )  # fmt: skip
        if gradient is not None and first < classes:
            operands = rows.operands[first : first + chunk]
            gradient += logit_grads[now, :, : len(operands)] @ operands
    return gradient


def _tiles(matrix: Tensor, *shape: int) -> TensorDescriptor:
    return TensorDescriptor.from_tensor(matrix, list(shape))


def _negative_logsumexp(problem: SoftmaxProblem, features: Tensor, operands: Tensor) -> Tensor:
    (batch, dims), classes = features.shape, len(operands)
    total = torch.full((batch,), -torch.inf, device=features.device)
    for first in range(0, classes, _REDUCE_CLASSES):
        grid = triton.cdiv(batch, _TILE), triton.cdiv(min(_REDUCE_CLASSES, classes - first), _TILE)
        by_tile = total.new_empty(grid[1], batch)
        _reduce_kernel[grid](
            _tiles(features, _TILE, _STEP), _tiles(operands, _TILE, _STEP), problem.inverse_norms,
            problem.targets, by_tile, batch, classes, first, dims, **_LAUNCH,
        )  # fmt: skip
        total = total.logaddexp(by_tile.logsumexp(0))
    return total


@triton.jit
def _products(
    features: Tiles, operands: Tiles, sample: Value, row: Value,
    DIMS: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
) -> Value:  # fmt: skip
    total = tl.zeros((TILE, TILE), tl.float32)
    for at in range(0, DIMS, STEP):
        total = tl.dot(features.load([sample, at]), operands.load([row, at]).T, total)
    return total


@triton.jit(do_not_specialize=["classes", "first"])
def _reduce_kernel(
    features: Tiles, operands: Tiles, inverse_norms: Value, targets: Value, by_tile: Value,
    batch: Value, classes: Value, first: Value, DIMS: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    sample, row = tl.program_id(0) * TILE, first + tl.program_id(1) * TILE
    samples, rows = sample + tl.arange(0, TILE), row + tl.arange(0, TILE)
    target = tl.load(targets + samples, samples < batch, -1).to(tl.int32)
    logits = _products(features, operands, sample, row, DIMS, TILE, STEP)
    if inverse_norms is not None:
        logits *= tl.load(inverse_norms + rows, rows < classes, 0.0)[None, :]
    logits = tl.where((rows < classes)[None, :] & (rows[None, :] != target[:, None]), logits, _NO_LOGIT)
    peak = tl.maximum(tl.max(logits, 1), _NO_LOGIT / 2)  # so that a tile with no negative class sums to zero
    total = tl.sum(tl.exp2(logits * _LOG2_E - (peak * _LOG2_E)[:, None]), 1)
    tl.store(by_tile + tl.program_id(1) * batch + samples, peak + tl.log(total), samples < batch)


@triton.jit(do_not_specialize=["classes", "first"])
def _second_pass_kernel(
    features: Tiles, operands: Tiles, features_by_column: Tiles, weights: Tiles, velocity: Tiles,
    new_operands: Tiles, new_logit_grads: Tiles, old_logit_grads: Tiles, new_radial: Value, old_radial: Value,
    inverse_norms: Value, targets: Value, shifts: Value, target_gradients: Value, decays: Value,
    rate: Value, momentum: Value, batch: Value, classes: Value, first: Value, chunk: Value,
    DIMS: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
) -> None:  # fmt: skip
    role, place, sample_tiles = tl.program_id(0), tl.program_id(1) * TILE, tl.cdiv(batch, TILE)
    places = place + tl.arange(0, TILE)  # in the chunk
    if role < sample_tiles:
        if first + place < classes:
            samples, rows = role * TILE + tl.arange(0, TILE), first + places
            target = tl.load(targets + samples, samples < batch, -1).to(tl.int32)
            shift = tl.load(shifts + samples, samples < batch, -_NO_LOGIT) * _LOG2_E
            target_grad = tl.load(target_gradients + samples, samples < batch, 0.0)
            logits = _products(features, operands, role * TILE, first + place, DIMS, TILE, STEP)
            if inverse_norms is not None:
                inverse = tl.load(inverse_norms + rows, rows < classes, 0.0)
                logits *= inverse[None, :]
            logit_grads = tl.exp2(logits * _LOG2_E - shift[:, None])
            logit_grads = tl.where(rows[None, :] == target[:, None], target_grad[:, None], logit_grads)
            if inverse_norms is not None:
                # Normalising a row removes its gradient's part along the row, which acts as a decay.
                tl.store(
                    new_radial + role * chunk + places, tl.sum(logit_grads * logits, 0) * inverse * inverse
                )
                logit_grads *= inverse[None, :]
            new_logit_grads.store([role * TILE, place], logit_grads.to(new_logit_grads.dtype))
    elif first > 0 and first - chunk + place < classes:
        row, column = first - chunk + place, (role - sample_tiles) * TILE
        decay = tl.load(decays + first - chunk + places, first - chunk + places < classes, 0.0)
        if inverse_norms is not None:
            for tile in range(sample_tiles):
                decay -= tl.load(old_radial + tile * chunk + places)
        gradient = tl.zeros((TILE, TILE), tl.float32)
        for at in range(0, batch, STEP):
            gradient = tl.dot(
                old_logit_grads.load([at, place]).T, features_by_column.load([at, column]), gradient
            )
        # Half a tile at a time, or the registers spill.
        left, right = tl.split(gradient.reshape(TILE, 2, TILE // 2).permute(0, 2, 1))
        _sgd(left, weights, velocity, new_operands, row, column, decay, rate, momentum)
        _sgd(right, weights, velocity, new_operands, row, column + TILE // 2, decay, rate, momentum)


@triton.jit
def _sgd(
    gradient: Value, weights: Tiles, velocity: Tiles, operands: Tiles, row: Value, column: Value,
    decay: Value, rate: Value, momentum: Value,
) -> None:  # fmt: skip
    tile = weights.load([row, column])
    gradient += decay[:, None] * tile
    gradient += momentum * velocity.load([row, column]).to(tl.float32)
    velocity.store([row, column], gradient.to(velocity.dtype))
    tile -= rate * gradient
    weights.store([row, column], tile)
    operands.store([row, column], tile.to(operands.dtype))
