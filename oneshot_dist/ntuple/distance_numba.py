"""Implements `tuple_distances` for a CPU.

Classes lie along the last axis, so one SIMD instruction serves many.
"""

import numba
import numpy as np
import torch
from torch import Tensor

_LANES = 128  # SIMD lanes, one for each class of a block; its vectors stay in the cache for all queries
_BOUND_CHECKS = 16  # a best-first search checks a block's sums this many times

_compiled = numba.njit(cache=True, nogil=True, error_model="numpy")


def pack(vectors: Tensor, positions: Tensor) -> Tensor:
    """Packs [classes, vectors, dims] at [tuples, n] positions as [blocks, tuples, vectors, n, lanes]."""
    (classes, kept, _), (tuples, size) = vectors.shape, positions.shape
    packed = np.empty((-(-classes // _LANES), tuples, kept, size, _LANES), np.uint8)
    _fill(vectors.contiguous().numpy(), positions.contiguous().numpy(), packed)
    return torch.from_numpy(packed)


def tuple_distances(queries: Tensor, packed: Tensor, classes: int, euclidean: bool = False) -> Tensor:
    distances = np.zeros((len(queries), len(packed), _LANES), np.float32)
    _scan(queries.contiguous().numpy(), packed.numpy(), packed.shape[1], euclidean, distances)
    return torch.from_numpy(distances).flatten(1)[:, :classes]


def deciding_distances(queries: Tensor, packed: Tensor, baselines: Tensor, euclidean: bool = False) -> Tensor:
    """Computes just enough of `tuple_distances` to find the least distance / baseline exactly.

    A sum only grows. So the most promising classes are finished first, and any other is left as soon as its
    partial sum is behind the best so far.
    """
    distances = np.zeros((len(queries), len(packed), _LANES), np.float32)
    query_bytes, stride = queries.contiguous().numpy(), -(-packed.shape[1] // _BOUND_CHECKS)
    start = min(2 * stride, packed.shape[1])
    _scan(query_bytes, packed.numpy(), start, euclidean, distances)
    _finish_best_first(query_bytes, packed.numpy(), baselines.numpy(), start, stride, euclidean, distances)
    return torch.from_numpy(distances).flatten(1)[:, : len(baselines)]


def distances_to_few(queries: Tensor, vectors: Tensor, positions: Tensor) -> Tensor:
    """Returns the Manhattan distances of [queries, dims] bytes from too few classes to fill the lanes.

    The queries fill them instead.
    """
    distances = np.empty((len(queries), len(vectors)), np.float32)
    _scan_queries(*(array.contiguous().numpy() for array in (queries, vectors, positions)), distances)
    return torch.from_numpy(distances)


@_compiled
def _scan_queries(
    queries: np.ndarray, vectors: np.ndarray, positions: np.ndarray, distances: np.ndarray
) -> None:
    transposed = np.zeros((queries.shape[1], _LANES), np.uint8)
    least, current, total = (
        np.empty(_LANES, np.uint16),
        np.empty(_LANES, np.uint16),
        np.empty(_LANES, np.uint32),
    )
    for start in range(0, len(queries), _LANES):
        block = queries[start : start + _LANES]
        for lane in range(len(block)):
            for place in range(len(transposed)):
                transposed[place, lane] = block[lane, place]
        for row in range(len(vectors)):
            total[:] = 0
            for places in positions:
                least[:] = 0xFFFF
                for vector in vectors[row]:
                    current[:] = 0
                    for place in places:
                        values, stored = transposed[place], vector[place]
                        for lane in range(_LANES):
                            current[lane] += _gap(values[lane], stored)
                    for lane in range(_LANES):
                        least[lane] = min(least[lane], current[lane])
                for lane in range(_LANES):
                    total[lane] += least[lane]
            distances[start : start + len(block), row] = total[: len(block)]


@_compiled
def _fill(vectors: np.ndarray, positions: np.ndarray, packed: np.ndarray) -> None:
    """Packs in one pass, since indexing, padding and permuting would each copy a large gallery."""
    transposed = np.empty((vectors.shape[2], _LANES), np.uint8)
    for block in range(len(packed)):
        block_vectors = vectors[block * _LANES : (block + 1) * _LANES]
        transposed[:, len(block_vectors) :] = 0
        for vector in range(vectors.shape[1]):
            for value in range(len(transposed)):
                for lane in range(len(block_vectors)):
                    transposed[value, lane] = block_vectors[lane, vector, value]
            for (number, place), value in np.ndenumerate(positions):
                source, target = transposed[value], packed[block, number, vector, place]
                for lane in range(_LANES):
                    target[lane] = source[lane]


@_compiled
def _scan(queries: np.ndarray, packed: np.ndarray, stop: int, euclidean: bool, distances: np.ndarray) -> None:
    for block in range(len(packed)):
        for query in range(len(queries)):
            _add(queries[query, :stop], packed[block, :stop], euclidean, distances[query, block])


@_compiled
def _finish_best_first(
    queries: np.ndarray, packed: np.ndarray, baselines: np.ndarray,
    start: int, stride: int, euclidean: bool, distances: np.ndarray,
) -> None:  # fmt: skip
    leaders, bounds = np.zeros(len(queries), np.int64), np.empty(len(queries), np.float32)
    for number, sums in enumerate(distances):
        so_far = [_least_ratio(sums, baselines, block) for block in range(len(packed))]
        leader = leaders[number] = so_far.index(min(so_far))
        _add(queries[number, start:], packed[leader, start:], euclidean, sums[leader])
        bounds[number] = _least_ratio(sums, baselines, leader)
    for block in range(len(packed)):
        for query in np.flatnonzero(leaders != block):
            at, ratio = start, _least_ratio(distances[query], baselines, block)
            while at < packed.shape[1] and ratio <= bounds[query]:
                _add(
                    queries[query, at : at + stride],
                    packed[block, at : at + stride],
                    euclidean,
                    distances[query, block],
                )
                at, ratio = at + stride, _least_ratio(distances[query], baselines, block)
            bounds[query] = min(bounds[query], ratio)


@_compiled
def _least_ratio(sums: np.ndarray, baselines: np.ndarray, block: int) -> np.float32:
    least, block_baselines = np.float32(np.inf), baselines[block * _LANES : (block + 1) * _LANES]
    for lane in range(len(block_baselines)):
        least = min(least, sums[block, lane] / block_baselines[lane])
    return least


@numba.njit(cache=True, nogil=True, inline="always")
def _gap(a: np.uint8, b: np.uint8) -> np.uint16:
    # The casts undo Numba's widening to 64 bits, which would leave few lanes in each instruction.
    return np.uint16(np.uint8(max(a, b) - min(a, b)))


@_compiled
def _add(query: np.ndarray, block: np.ndarray, euclidean: bool, total: np.ndarray) -> None:
    """Adds some tuples' least distances to the sums of one block."""
    if block.shape[2] == 4 and not euclidean:
        _add_fours(query, block, total)
        return
    least, current = np.empty(_LANES, np.uint32), np.empty(_LANES, np.uint32)
    for tuple_index in range(len(block)):
        least[:] = 0xFFFFFFFF
        for vector in range(block.shape[1]):
            current[:] = 0
            for position in range(block.shape[2]):
                row, value = block[tuple_index, vector, position], query[tuple_index, position]
                for lane in range(_LANES):
                    gap = _gap(row[lane], value)
                    current[lane] = np.uint32(current[lane] + (np.uint16(gap * gap) if euclidean else gap))
            for lane in range(_LANES):
                least[lane] = min(least[lane], current[lane])
        for lane in range(_LANES):
            total[lane] += np.sqrt(np.float32(least[lane])) if euclidean else np.float32(least[lane])


@_compiled
def _add_fours(query: np.ndarray, block: np.ndarray, total: np.ndarray) -> None:
    """Does what `_add` does for the default rule, Manhattan over 4 values, as one fused loop in 16 bits."""
    least = np.empty(_LANES, np.uint16)
    for index in range(len(block)):
        a, b, c, d = query[index, 0], query[index, 1], query[index, 2], query[index, 3]
        least[:] = 0xFFFF
        for vector in range(block.shape[1]):
            rows = block[index, vector]
            for lane in range(_LANES):
                pair = _gap(rows[0, lane], a) + _gap(rows[1, lane], b)
                distance = np.uint16(pair + _gap(rows[2, lane], c) + _gap(rows[3, lane], d))
                least[lane] = min(least[lane], distance)
        for lane in range(_LANES):
            total[lane] += np.float32(least[lane])
