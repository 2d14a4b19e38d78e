"""Scores features against a model's people, with each classifier."""

import math
from functools import partial, reduce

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
# When knn is included, there is also `other_logits`, the log-sum-exp of the MLR's other logits.
Matches = dict[str, Tensor]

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
            for part in ("row", "score")
        }
        rank_score = torch.where(
            is_sure, 2 + odds.clamp(min=0), matches["knn_rank_score"]
        )  # above any cosine
        matches = matches | hybrid | {"hybrid_rank_score": rank_score, "softmax_rank_score": odds}
    return matches | {part: matches[f"{settings.kind}_{part}"] for part in ("row", "score")}


class ClassScorer:
    """Matches features with the classes in `share`. It reads only the files that hold them."""

    def __init__(self, model: Model, device: str, share: range, every_classifier: bool = False) -> None:
        with_knn = every_classifier or model.manifest.scoring.classifier.kind in ("knn", "hybrid")
        chunks = [chunk for chunk in model.manifest.chunks if chunk.first < share.stop]
        chunks = [chunk for chunk in chunks if share.start < chunk.first + chunk.rows]
        load = partial(_LoadedChunk, model, device=device, share=share, with_knn=with_knn)
        self._chunks = map_threaded(load, chunks, 2)
        scores_a_pass = (4 if device == "cuda" else 1) * _SCORES_A_PASS
        self._faces_a_pass = min(2048, scores_a_pass // max(chunk.rows for chunk in chunks))

    def match(self, features: Tensor) -> Matches:
        """Returns every feature's best matches, as tensors on the CPU."""
        found = [
            reduce(better, (chunk.match(batch) for chunk in self._chunks))
            for batch in features.split(self._faces_a_pass)
        ]
        return {column: torch.cat([matches[column] for matches in found]).cpu() for column in found[0]}


class _LoadedChunk:
    def __init__(self, model: Model, chunk: Chunk, device: str, share: range, with_knn: bool) -> None:
        def load(file: str) -> list[Tensor]:
            arrays = (torch.from_numpy(array) for array in chunk.read_file(model.root, file))
            return [array[rows].to(device, copy=len(array[rows]) < len(array)) for array in arrays]

        self._first, self._scoring = max(chunk.first, share.start), model.manifest.scoring
        rows = slice(self._first - chunk.first, share.stop - chunk.first)
        (self._weights,), (self._centres, self._offsets) = load("weights"), load("centres")
        vectors, self._baselines = load("tuples")
        positions = torch.tensor(self._scoring.tuple_positions)
        self._tuples = TupleTable(vectors, positions, Rule.of(self._scoring.ntuple))
        # A retired row is made to lose every comparison.
        classes = self._first + torch.arange(len(self._weights))
        retired = torch.isin(classes, torch.tensor(model.manifest.retired)).to(device)
        self._offsets[retired], self._baselines[retired] = torch.inf, 1e-30
        self._photos = None
        if with_knn:
            photos, counts = map(torch.tensor, chunk.read_file(model.root, "photos"))
            owners = torch.repeat_interleave(counts) - rows.start
            in_share = (owners >= 0) & (owners < len(self._weights))
            self._photos, self._owners = photos[in_share].to(device), owners[in_share].to(device)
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
            matches[f"{name}_row"] = rows + self._first
            matches[f"{name}_rank_score"] = rank_scores
            matches[f"{name}_score"] = paired_scores(directions, self._centres[rows], self._offsets[rows])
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
