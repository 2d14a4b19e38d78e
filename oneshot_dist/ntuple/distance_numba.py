"""`tuple_distances` for a CPU. Classes lie along the last axis, so one instruction serves many."""

import numba
import numpy as np
import torch
from torch import Tensor

_LANES = 128  # classes a block; a block's vectors stay in the cache while every query visits them


def pack(stored: Tensor) -> Tensor:
    """[classes, vectors, tuples, n] to [blocks, tuples, vectors, n, lanes]."""
    padded = torch.nn.functional.pad(stored, (0, 0, 0, 0, 0, 0, 0, -len(stored) % _LANES))
    return padded.view(-1, _LANES, *stored.shape[1:]).permute(0, 3, 2, 4, 1).contiguous()


def tuple_distances(queries: Tensor, packed: Tensor, classes: int) -> Tensor:
    distances = np.zeros((len(queries), len(packed), _LANES), np.int32)
    _kernel(queries.contiguous().numpy(), packed.numpy(), distances)
    return torch.from_numpy(distances).flatten(1)[:, :classes]


@numba.njit(cache=True, nogil=True, inline="always")
def _gap(a: np.uint8, b: np.uint8) -> np.uint16:
    # The casts undo Numba's widening to 64 bits, which would leave few lanes in each instruction.
    return np.uint16(np.uint8(max(a, b) - min(a, b)))


@numba.njit(cache=True, nogil=True)
def _kernel(queries: np.ndarray, packed: np.ndarray, distances: np.ndarray) -> None:
    blocks, tuples, vectors, n, _ = packed.shape
    least, current = np.empty(_LANES, np.uint16), np.empty(_LANES, np.uint16)
    for block in range(blocks):
        for query in range(len(queries)):
            total = distances[query, block]
            for each in range(tuples):
                values = queries[query, each]
                least[:] = 0xFFFF
                for vector in range(vectors):
                    rows = packed[block, each, vector]
                    if n == 4:  # the default: one fused loop
                        a, b, c, d = values[0], values[1], values[2], values[3]
                        for lane in range(_LANES):
                            pair = _gap(rows[0, lane], a) + _gap(rows[1, lane], b)
                            distance = np.uint16(pair + _gap(rows[2, lane], c) + _gap(rows[3, lane], d))
                            least[lane] = min(least[lane], distance)
                        continue
                    current[:] = 0
                    for position in range(n):
                        value = values[position]
                        for lane in range(_LANES):
                            current[lane] = np.uint16(current[lane] + _gap(rows[position, lane], value))
                    for lane in range(_LANES):
                        least[lane] = min(least[lane], current[lane])
                for lane in range(_LANES):
                    total[lane] += least[lane]
