"""Groups unit vectors by average linkage, comparing only the pairs that a neighbour search proposes.

The mean cosine between two groups is the inner product of their mean vectors, so a merge is checked exactly.
"""

from statistics import NormalDist
from typing import Any, NamedTuple

import faiss
import numba
import numpy as np

from oneshot_dist.formats.model.threshold import duplicate_cosine

_NEIGHBOURS = 12
_MOST_ROUNDS = 6
_EXACT_UP_TO = 30_000  # vectors, for which comparing all pairs takes only seconds
_PROBED_LISTS, _TRAINING_VECTORS_A_LIST = 24, 40
_VECTORS_A_SEARCH = 100_000
_FACES_FOR_A_FALSE_LINK = 30
_SAMPLED_PAIRS = 100_000
_LEAST_STRANGERS = 2000  # A small archive counts as this large, since it must still keep look-alikes apart.


class Groups(NamedTuple):
    """Each field has a value for every vector."""

    group: np.ndarray  # the number of one vector of its group
    is_duplicate: np.ndarray  # whether another vector, which is not marked, is nearly the same
    typicality: np.ndarray  # its mean cosine with its group


def group_vectors(vectors: np.ndarray) -> Groups:
    """`vectors` are float32, and there must be at least one."""
    mean, deviation = _strangers_cosines(vectors)
    duplicate, strangers = duplicate_cosine(mean), max(len(vectors), _LEAST_STRANGERS)
    # Two groups need a mean cosine that about one of all these faces would have with a face by chance.
    # Small groups can reach that by luck, so their mean directions need a cosine that chance seldom gives.
    least, least_between_means = (
        min(duplicate, mean + deviation * NormalDist().inv_cdf(1 - 1 / faces))
        for faces in (strangers, _FACES_FOR_A_FALSE_LINK * strangers)
    )

    groups = _Agglomeration(vectors)
    pairs = groups.neighbours(np.arange(len(vectors)), least)
    groups.merge(pairs, duplicate, duplicate)
    is_duplicate = groups.count_each_once()
    for _ in range(_MOST_ROUNDS):
        if not len(grown := groups.merge(pairs, least, least_between_means)):
            break
        pairs = groups.neighbours(grown, least)
    roots = groups.roots()
    typicality = np.concatenate(
        [
            np.einsum("ij,ij->i", vectors[rows], groups.means[roots[rows]])
            for rows in np.array_split(np.arange(len(vectors)), 1 + len(vectors) // _VECTORS_A_SEARCH)
        ]
    )
    return Groups(roots, is_duplicate, typicality)


def _strangers_cosines(vectors: np.ndarray) -> tuple[float, float]:
    """Returns the mean and deviation of two strangers' cosine, from quantiles that ignore true pairs."""
    random_deviation = vectors.shape[1] ** -0.5
    first, second = np.random.default_rng(0).integers(len(vectors), size=(2, _SAMPLED_PAIRS))
    cosines = np.einsum("ij,ij->i", vectors[first], vectors[second])[first != second]
    if len(vectors) < _NEIGHBOURS:
        return 0, random_deviation
    low, quartile = np.quantile(cosines, [0.05, 0.25])
    low_deviations, quartile_deviations = (NormalDist().inv_cdf(share) for share in (0.05, 0.25))
    deviation = (quartile - low) / (quartile_deviations - low_deviations)
    return float(quartile - quartile_deviations * deviation), max(float(deviation), random_deviation)


class _Agglomeration:
    """A union-find forest in which each root holds its group's mean vector and size."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.means, self._sizes = vectors.copy(), np.ones(len(vectors), np.float32)
        self._parents = np.arange(len(vectors))
        self._lists: Any = None  # an approximate index, once one is needed

    def roots(self) -> np.ndarray:
        while not np.array_equal(grandparents := self._parents[self._parents], self._parents):
            self._parents = grandparents
        return self._parents

    def count_each_once(self) -> np.ndarray:
        """Makes each present group weigh as one face, and returns the faces that are no group's root."""
        self._sizes[:] = 1
        return self.roots() != np.arange(len(self._parents))

    def neighbours(self, queries: np.ndarray, least: float) -> np.ndarray:
        """Returns the [pairs, 2] close groups of which the first is among `queries`, closest first."""
        roots = np.unique(self.roots())
        index = self._empty_index(len(queries), roots)
        for batch in np.array_split(roots, 1 + len(roots) // _VECTORS_A_SEARCH):
            index.add(self.means[batch])
        pairs, cosines = [], []
        for batch in np.array_split(queries, 1 + len(queries) // _VECTORS_A_SEARCH):
            found_cosines, found = index.search(self.means[batch], _NEIGHBOURS + 1)
            rows, ranks = np.nonzero((found_cosines >= least) & (found >= 0))
            pairs.append(np.stack([batch[rows], roots[found[rows, ranks]]], 1))
            cosines.append(found_cosines[rows, ranks])
        return np.concatenate(pairs)[np.argsort(-np.concatenate(cosines), kind="stable")]

    def _empty_index(self, queries: int, roots: np.ndarray) -> faiss.Index:
        dims = self.means.shape[1]
        if queries * len(roots) <= _EXACT_UP_TO**2:
            return faiss.IndexFlatIP(dims)
        if not self._lists:  # Training the lists is slow, so later rounds keep those of the first.
            count = round(4 * len(roots) ** 0.5)
            self._lists = faiss.index_factory(dims, f"IVF{count},SQ8", faiss.METRIC_INNER_PRODUCT)
            self._lists.cp.min_points_per_centroid, self._lists.nprobe = 1, _PROBED_LISTS
            sample = np.random.default_rng(0).permutation(roots)[: count * _TRAINING_VECTORS_A_LIST]
            self._lists.train(self.means[sample])
        self._lists.reset()
        return self._lists

    def merge(self, pairs: np.ndarray, least: float, least_between_means: float) -> np.ndarray:
        """Merges the pairs' groups wherever both cosines are reached, and returns those that grew."""
        before = self._sizes.copy()
        _merge_pairs(pairs, least, least_between_means, self._parents, self.means, self._sizes)
        return np.unique(self.roots()[self._sizes != before])


@numba.njit(cache=True)
def _merge_pairs(
    pairs: np.ndarray,
    least: float,
    least_between_means: float,
    parents: np.ndarray,
    means: np.ndarray,
    sizes: np.ndarray,
) -> None:
    for pair in pairs:
        kept, other = _root(parents, pair[0]), _root(parents, pair[1])
        if kept == other:
            continue
        lengths = np.sqrt((means[kept] ** 2).sum() * (means[other] ** 2).sum())
        if (means[kept] * means[other]).sum() >= max(least, least_between_means * lengths):
            if sizes[kept] < sizes[other]:
                kept, other = other, kept
            sizes[kept] += sizes[other]
            means[kept] += (means[other] - means[kept]) * (sizes[other] / sizes[kept])
            parents[other] = kept


@numba.njit(cache=True)
def _root(parents: np.ndarray, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
