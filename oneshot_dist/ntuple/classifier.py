"""The n-tuple classifiers (Lucas), over bytes: pixels, or quantised unit-length embeddings.

The published rule sums, over tuples, the distance to a class's nearest stored vector. That favours
classes with many or varied vectors, so here all keep equally many, and each class's distance is
measured against its own baseline: its mean distance from other people.
"""

from types import ModuleType

import torch
from torch import Tensor

from oneshot_dist.ntuple.lookup import Lookup
from oneshot_dist.ntuple.rule import Rule

_LEVELS_PER_DEVIATION = 32  # so a byte spans four standard deviations each way
_COHORT = 128
_FEW_CLASSES, _MANY_QUERIES, _LONGEST_TUPLE = 16, 128, 256  # A longer tuple could overflow 16 bits.


def quantize(features: Tensor) -> Tensor:
    """Converts unit vectors to bytes. The scale depends on no data, so people can be added later."""
    scale = _LEVELS_PER_DEVIATION * features.shape[-1] ** 0.5
    return (features.float() * scale + 128).round().clamp(0, 255).to(torch.uint8)


def dequantize(vectors: Tensor) -> Tensor:
    return torch.nn.functional.normalize(vectors.float() - 128, dim=-1)


def draw_positions(dims: int, tuples: int, size: int, seed: int) -> Tensor:
    """Returns [tuples, size] random positions in a vector, using each position about equally often."""
    generator = torch.Generator().manual_seed(seed)
    rounds = [torch.randperm(dims, generator=generator) for _ in range(-(-tuples * size // dims))]
    return torch.cat(rounds)[: tuples * size].view(tuples, size)


class TupleTable:
    """Holds stored vectors, given as [classes, vectors, dims] bytes, in the layout of the device's kernel."""

    def __init__(self, vectors: Tensor, positions: Tensor, rule: Rule) -> None:
        self._positions = positions.to(vectors.device)
        self._kernel, self._euclidean = _kernel_for(vectors.device), rule.metric == "euclidean"
        self._classes, is_continuous = len(vectors), rule.kind == "continuous"
        self._lookup = None if is_continuous else Lookup(vectors[..., self._positions], rule, self._measure)
        self._packed = self._kernel.pack(vectors, self._positions) if is_continuous else None
        # A GPU scans every class faster than it could choose among them.
        self._best_first = rule.best_first and not self._lookup and not vectors.is_cuda
        # Back-fill scores a whole archive against a newcomer or two, which has a kernel of its own.
        is_plain = is_continuous and not self._euclidean and positions.shape[1] <= _LONGEST_TUPLE
        self._few_vectors = (
            vectors if is_plain and not vectors.is_cuda and len(vectors) <= _FEW_CLASSES else None
        )

    def distances(self, queries: Tensor) -> Tensor:
        """Returns [queries, classes] distances by the published rule, from [queries, dims] bytes."""
        tuples = queries[:, self._positions]
        if self._lookup:
            return self._lookup.distances(tuples)
        return self._kernel.tuple_distances(tuples, self._packed, self._classes, self._euclidean)

    def baselines(self, cohort: Tensor, cohort_classes: Tensor) -> Tensor:
        """Returns each class's mean distance from a cohort of other people's vectors.

        `cohort_classes` gives each cohort vector's row in this table, if it has one, so that a class is not
        measured against itself.
        """
        # A small gallery's cohort is filled up with random directions.
        filler = torch.randn(
            _COHORT - len(cohort), cohort.shape[1], generator=torch.Generator().manual_seed(0)
        )
        filler = quantize(torch.nn.functional.normalize(filler)).to(cohort.device)
        others = torch.ones(_COHORT, self._classes, dtype=torch.bool, device=cohort.device)
        others[: len(cohort)] = cohort_classes[:, None] != torch.arange(self._classes, device=cohort.device)
        return ((self.distances(torch.cat([cohort, filler])) * others).sum(0) / others.sum(0)).clamp(min=1)

    def best(self, queries: Tensor, baselines: Tensor) -> tuple[Tensor, Tensor]:
        """Returns each query's best score and class. A perfect match scores 1, and an average stranger 0."""
        if self._few_vectors is not None and len(queries) >= _MANY_QUERIES:
            distances = self._kernel.distances_to_few(queries, self._few_vectors, self._positions)
        elif self._best_first:
            tuples = queries[:, self._positions]
            distances = self._kernel.deciding_distances(tuples, self._packed, baselines, self._euclidean)
        else:
            distances = self.distances(queries)
        ratios, rows = distances.div_(baselines).min(1)
        return 1 - ratios, rows

    def _measure(self, tuples: Tensor, stored: Tensor) -> Tensor:
        in_order = torch.arange(stored[0, 0].numel(), device=stored.device).view(stored.shape[2:])
        packed = self._kernel.pack(stored.flatten(2), in_order)
        return self._kernel.tuple_distances(tuples, packed, len(stored), self._euclidean)


def _kernel_for(device: torch.device) -> ModuleType:
    if device.type == "cuda":
        from oneshot_dist.ntuple import distance_triton

        return distance_triton
    from oneshot_dist.ntuple import distance_numba

    return distance_numba
