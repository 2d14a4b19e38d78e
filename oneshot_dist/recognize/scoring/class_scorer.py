"""Scores features against a model's people, with each classifier."""

import math
from functools import reduce

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from oneshot_dist.files.storage import map_threaded
from oneshot_dist.formats.model.classes import Chunk
from oneshot_dist.formats.model.scoring import ClassifierChoice
from oneshot_dist.formats.model.version import Model
from oneshot_dist.ntuple.classifier import TupleTable, dequantize, quantize
from oneshot_dist.ntuple.rule import Rule
from oneshot_dist.recognize.scoring.scores import paired_scores

# For each face and each classifier NAME among mlr, ntuple and knn:
#   NAME_row         its best class
#   NAME_rank_score  what it ranks by: the MLR's logit, the n-tuple's 1 - distance / baseline, KNN's cosine
#   NAME_score       the face's score with that class, as `scores.py` defines it
#   NAME_labelled_score  the same against the class's labelled photos alone, without any learnt views
# When knn is included, there is also `other_logits`, the log-sum-exp of the MLR's other logits.
Matches = dict[str, Tensor]

_OF_THE_CHOICE = "row", "score", "labelled_score"
_SCORES_A_PASS = 1 << 23
_PHOTOS_A_PASS = 8192


def better(first: Matches, second: Matches) -> Matches:
    """Merges the same faces' matches among two sets of classes. A tie goes to `first`."""
    best = {}
    for column in first.keys() - {"other_logits"}:
        rank_column = f"{column.partition('_')[0]}_rank_score"
        best[column] = torch.where(second[rank_column] > first[rank_column], second[column], first[column])
    if "other_logits" in first:
        loser = torch.minimum(first["mlr_rank_score"], second["mlr_rank_score"])
        logits = torch.stack([first["other_logits"], second["other_logits"], loser])
        best["other_logits"] = logits.logsumexp(0)
    return {column: best[column] for column in first}


def decide(matches: Matches, settings: ClassifierChoice) -> Matches:
    """Adds the hybrid's matches, and the `row` and `score` of the classifier that the model uses.

    Call it once the matches of all classes have been merged.
    """
    if "other_logits" in matches:
        odds = matches["mlr_rank_score"] - matches["other_logits"]
        is_sure = odds >= math.log(settings.hybrid_switch / (1 - settings.hybrid_switch))
        hybrid = {
            f"hybrid_{part}": torch.where(is_sure, matches[f"mlr_{part}"], matches[f"knn_{part}"])
            for part in _OF_THE_CHOICE
        }
        rank_score = torch.where(
            is_sure, 2 + odds.clamp(min=0), matches["knn_rank_score"]
        )  # above any cosine
        matches = matches | hybrid | {"hybrid_rank_score": rank_score, "softmax_rank_score": odds}
    return matches | {part: matches[f"{settings.kind}_{part}"] for part in _OF_THE_CHOICE}


class ClassScorer:
    """Matches features with the ascending classes in `share`. It reads only the files that hold them."""

    def __init__(
        self, model: Model, device: str, share: range | np.ndarray, every_classifier: bool = False
    ) -> None:
        with_knn = every_classifier or model.manifest.scoring.classifier.kind in ("knn", "hybrid")
        classes = np.arange(share.start, share.stop) if isinstance(share, range) else share
        firsts = [chunk.first for chunk in model.manifest.chunks]
        by_chunk = zip(
            model.manifest.chunks, np.split(classes, np.searchsorted(classes, firsts[1:])), strict=True
        )
        held = [(chunk, chunk_classes) for chunk, chunk_classes in by_chunk if len(chunk_classes)]
        self._chunks = map_threaded(lambda part: _LoadedChunk(model, *part, device, with_knn), held, 2)
        scores_a_pass = (4 if device == "cuda" else 1) * _SCORES_A_PASS
        self._faces_a_pass = min(2048, scores_a_pass // max(len(chunk_classes) for _, chunk_classes in held))

    def match(self, features: Tensor) -> Matches:
        """Returns every feature's best matches, as tensors on the CPU."""
        found = [
            reduce(better, (chunk.match(batch) for chunk in self._chunks))
            for batch in features.split(self._faces_a_pass)
        ]
        return {column: torch.cat([matches[column] for matches in found]).cpu() for column in found[0]}


class _LoadedChunk:
    def __init__(self, model: Model, chunk: Chunk, classes: np.ndarray, device: str, with_knn: bool) -> None:
        def load(file: str, source: Model = model) -> list[Tensor]:
            arrays = source.class_file(chunk, file)
            is_whole = len(classes) == chunk.rows
            return [
                torch.from_numpy(array if is_whole else array[classes - chunk.first]).to(device)
                for array in arrays
            ]

        self._classes, self._scoring = torch.tensor(classes, device=device), model.manifest.scoring
        (self._weights,), (self._centres, self._offsets) = load("weights"), load("centres")
        self._labelled = load("centres", model.without_views()) if model.manifest.learnt else None
        vectors, self._baselines = load("tuples")
        positions = torch.tensor(self._scoring.tuple_positions)
        self._tuples = TupleTable(vectors, positions, Rule.of(self._scoring.ntuple))
        # A retired row is made to lose every comparison.
        retired = torch.tensor(~model.is_active[classes], device=device)
        self._offsets[retired], self._baselines[retired] = torch.inf, 1e-30
        self._photos = None
        if with_knn:
            photos, counts = chunk.read_file(model.root, "photos")
            owners = np.repeat(chunk.first + np.arange(chunk.rows), counts)
            in_share = np.isin(owners, classes)
            self._photos = torch.tensor(photos[in_share], device=device)
            self._owners = torch.tensor(np.searchsorted(classes, owners[in_share]), device=device)
            self._photo_penalties = 9.0 * retired[self._owners]

    def match(self, features: Tensor) -> Matches:
        directions = normalize(features)
        lengths = features.norm(dim=1)
        if self._scoring.feature_length:
            lengths = torch.full_like(lengths, self._scoring.feature_length)
        logits = torch.addmm(self._offsets, directions, self._weights.T, beta=-self._scoring.weight_norm)
        best, rows = logits.max(1)
        picks = {
            "mlr": (best * lengths, rows),
            "ntuple": self._tuples.best(quantize(directions), self._baselines),
        }
        matches = {}
        if self._photos is not None:
            picks["knn"] = self._nearest_photo(directions, self._photos)
            others = logits.mul_(lengths[:, None]).scatter_(1, rows[:, None], -torch.inf)
            matches["other_logits"] = others.logsumexp(1)
        for name, (rank_scores, rows) in picks.items():
            matches[f"{name}_row"] = self._classes[rows]
            matches[f"{name}_rank_score"] = rank_scores
            matches[f"{name}_score"] = paired_scores(directions, self._centres[rows], self._offsets[rows])
            matches[f"{name}_labelled_score"] = matches[f"{name}_score"]
            if self._labelled:
                centres, offsets = self._labelled
                matches[f"{name}_labelled_score"] = paired_scores(directions, centres[rows], offsets[rows])
        return matches

    def _nearest_photo(self, directions: Tensor, photos: Tensor) -> tuple[Tensor, Tensor]:
        blocks = zip(photos.split(_PHOTOS_A_PASS), self._photo_penalties.split(_PHOTOS_A_PASS), strict=True)
        found = [
            torch.addmm(penalties, directions, dequantize(block).T, beta=-1).max(1)
            for block, penalties in blocks
        ]
        cosines, passes = torch.stack([best.values for best in found]).max(0)
        places = torch.stack([best.indices for best in found]).gather(0, passes[None])[0]
        return cosines, self._owners[passes * _PHOTOS_A_PASS + places]
