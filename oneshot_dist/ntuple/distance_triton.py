"""Implements `tuple_distances` for a GPU.

Four bytes make a word, whose Manhattan distance is one instruction.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TILES: dict[str, Any] = {"QUERIES": 16, "num_warps": 2}
_LANES = 128


def _words(tuples: Tensor) -> Tensor:
    """Packs [..., n] bytes into [..., words]. The zeros that fill a word add no distance."""
    return torch.nn.functional.pad(tuples, (0, -tuples.shape[-1] % 4)).contiguous().view(torch.int32)


def pack(vectors: Tensor, positions: Tensor) -> Tensor:
    """Packs [classes, vectors, dims] bytes at [tuples, n] positions.

    The result is [blocks, tuples, vectors, words, lanes], with one lane for each class of a block.
    """
    padding = (0, 0, 0, 0, 0, 0, 0, -len(vectors) % _LANES)
    words = torch.nn.functional.pad(_words(vectors[..., positions]), padding)
    return words.view(-1, _LANES, *words.shape[1:]).permute(0, 3, 2, 4, 1).contiguous()


def tuple_distances(queries: Tensor, packed: Tensor, classes: int, euclidean: bool = False) -> Tensor:
    blocks, tuples, vectors, words, _ = packed.shape
    by_tuple = _words(queries).permute(1, 2, 0).contiguous()
    distances = packed.new_empty(len(queries), blocks * _LANES, dtype=torch.float32)
    if not len(queries):
        return distances[:, :classes]
    _kernel[(triton.cdiv(len(queries), TILES["QUERIES"]) * blocks,)](
        by_tuple, packed, distances, len(queries), blocks * _LANES,
        tuples, vectors, words, _LANES, euclidean, packed.is_cuda, **TILES,
    )  # fmt: skip
    return distances[:, :classes]


@triton.jit
def _add_distance(
    a: tl.tensor, b: tl.tensor, total: tl.tensor, SQUARED: tl.constexpr, ASSEMBLY: tl.constexpr
) -> tl.tensor:
    if ASSEMBLY and not SQUARED:
        total = tl.inline_asm_elementwise(
            "vabsdiff4.u32.u32.u32.add $0, $1, $2, $3;", "=r,r,r,r", [a, b, total], tl.int32, True, 1
        )
    else:  # Triton's interpreter runs no assembly
        for shift in tl.static_range(0, 32, 8):
            gap = ((a >> shift) & 255) - ((b >> shift) & 255)
            total += gap * gap if SQUARED else tl.abs(gap)
    return total


@triton.jit
def _kernel(
    queries: tl.tensor, packed: tl.tensor, distances: tl.tensor, count: tl.tensor, width: tl.tensor,
    TUPLES: tl.constexpr, VECTORS: tl.constexpr, WORDS: tl.constexpr, LANES: tl.constexpr,
    EUCLIDEAN: tl.constexpr, ASSEMBLY: tl.constexpr, QUERIES: tl.constexpr,
) -> None:  # fmt: skip
    query_tiles = tl.cdiv(count, QUERIES)
    block = (tl.program_id(0) // query_tiles).to(tl.int64)
    rows = tl.program_id(0) % query_tiles * QUERIES + tl.arange(0, QUERIES)[:, None]
    lanes = tl.arange(0, LANES)[None, :]
    queries += tl.minimum(rows, count - 1)
    packed += block * (TUPLES * VECTORS * WORDS * LANES) + lanes
    total = tl.zeros((QUERIES, LANES), tl.int32)
    roots = tl.zeros((QUERIES, LANES), tl.float32)
    for tuple_index in range(TUPLES):
        # Each Manhattan candidate starts from the running total, which saves an addition a tuple.
        least = total
        for vector in tl.static_range(VECTORS):
            candidate = total
            for word in tl.static_range(WORDS):
                query = tl.load(queries + (tuple_index * WORDS + word) * count)
                stored = tl.load(packed + ((tuple_index * VECTORS + vector) * WORDS + word) * LANES)
                candidate = _add_distance(query, stored, candidate, EUCLIDEAN, ASSEMBLY)
            least = candidate if vector == 0 else tl.minimum(least, candidate)
        if EUCLIDEAN:
            roots += tl.sqrt(least.to(tl.float32))
        else:
            total = least
    sums = roots if EUCLIDEAN else total.to(tl.float32)
    tl.store(distances + rows.to(tl.int64) * width + block * LANES + lanes, sums, rows < count)
