"""Scores features against a model's people, with both classifiers."""

from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.ntuple.classifier import TupleTable, quantize
from oneshot_dist.store.model import Chunk, Model

_QUERIES_A_PASS = 256


class Matches(NamedTuple):
    """For each face, the best class by each classifier."""

    row: Tensor
    logit: Tensor
    # The cosine with that person's mean feature. Unlike a softmax probability it means the same
    # for a stranger as for anyone, and does not move when others are enrolled.
    score: Tensor
    ntuple_row: Tensor
    ntuple_score: Tensor

    def better(self, other: "Matches") -> "Matches":
        """The best of two sets of classes; a tie goes to `self`."""
        by_mlr, by_ntuple = other.logit > self.logit, other.ntuple_score > self.ntuple_score
        choices = by_mlr, by_mlr, by_mlr, by_ntuple, by_ntuple
        return Matches(*map(torch.where, choices, other, self))


class Gallery:
    def __init__(self, model: Model, device: str, share: range) -> None:
        """Holds only the classes in `share`, and reads only their files."""
        chunks = [
            each
            for each in model.manifest.chunks
            if share.start < each.first + each.rows and each.first < share.stop
        ]
        self._chunks = [_LoadedChunk(model, chunk, device, share) for chunk in chunks]

    def match(self, features: Tensor) -> Matches:
        """`features` are of unit length. The answers are on the CPU."""
        found = []
        for queries in features.split(_QUERIES_A_PASS):
            best = self._chunks[0].match(queries)
            for chunk in self._chunks[1:]:
                best = best.better(chunk.match(queries))
            found.append(best)
        return Matches(*(torch.cat(column).cpu() for column in zip(*found, strict=True)))


class _LoadedChunk:
    def __init__(self, model: Model, chunk: Chunk, device: str, share: range) -> None:
        self._first = max(chunk.first, share.start)
        rows = slice(self._first - chunk.first, share.stop - chunk.first)
        arrays = (torch.tensor(array[rows], device=device) for array in chunk.read(model.root))
        self._weights, self._centres, vectors, self._baselines = arrays
        self._tuples = TupleTable(vectors, torch.tensor(model.manifest.tuple_positions))

    def match(self, features: Tensor) -> Matches:
        logits, rows = (features @ self._weights.T).max(1)
        scores = (features * self._centres[rows]).sum(1)
        ntuple_scores, ntuple_rows = self._tuples.best(quantize(features), self._baselines)
        return Matches(rows + self._first, logits, scores, ntuple_rows + self._first, ntuple_scores)
