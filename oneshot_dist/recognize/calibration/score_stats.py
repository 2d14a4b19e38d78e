"""Gathers the evidence for a threshold. Any face counts as a stranger to the classes it is not in."""

import numpy as np
import torch
from torch import Tensor

from oneshot_dist.formats.model.threshold import Evidence
from oneshot_dist.formats.shards.shard_set import STRANGER
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.recognize.enrolment.class_features import ClassFeatures
from oneshot_dist.recognize.scoring.scores import score_matrix

TRIAL_PEOPLE = 1024
_PHOTOS_EACH = 4
_STRANGERS = 4096
_FACES_A_PASS = 256
_TOP_SCORES = 1000
_GENUINE_SCORES = 200


class ScoreStats:
    """Accumulates the impostor scores of unit-length faces, each of which has a class or is STRANGER."""

    def __init__(self, faces: Tensor, classes: Tensor) -> None:
        self._faces, self._classes = faces, classes
        self._top = faces.new_empty(0)
        self._moments = faces.new_zeros(3, dtype=torch.float64)  # count, sum, sum of squares

    @classmethod
    def from_gallery(
        cls, features: ClassFeatures, classes: Tensor, ranks: Ranks, device: torch.device
    ) -> ScoreStats:
        """Starts from a few photos of each of `classes` and any of strangers, gathered from all ranks."""
        rows, strangers = features.held(classes), features.strangers[: _STRANGERS // ranks.size]
        faces, counts = features.some_photos(rows, _PHOTOS_EACH)
        known = (rows + features.share.start).repeat_interleave(counts)
        labels = known, torch.full((len(strangers),), STRANGER)
        columns = torch.cat([faces, strangers]).float(), torch.cat(labels)
        return cls(*(ranks.gather_uneven(column.to(device)) for column in columns))

    def update(self, class_numbers: np.ndarray, centres: np.ndarray, offsets: np.ndarray) -> None:
        """Adds every face's scores with these classes, leaving out the class that it is in."""
        gallery = [torch.tensor(array).to(self._faces) for array in (centres, offsets)]
        classes = torch.tensor(class_numbers, device=self._faces.device)
        for start in range(0, len(self._faces), _FACES_A_PASS):
            batch = slice(start, start + _FACES_A_PASS)
            scores = score_matrix(self._faces[batch], *gallery)
            is_genuine = self._classes[batch, None] == classes
            scores.masked_fill_(is_genuine, 0)
            self._moments[0] += scores.numel() - is_genuine.sum()
            self._moments[1:] += torch.stack([scores.sum(), scores.square().sum()])
            cutoff = self._top[-1] if len(self._top) == _TOP_SCORES else -torch.inf
            scores.masked_fill_(is_genuine, -torch.inf)
            self._top = _highest(torch.cat([self._top, scores[scores > cutoff]]))

    def photo_pairs(self) -> Tensor:
        """Returns the cosines between consecutive faces of one class.

        They are the scores that a person who was enrolled from one photo would get.
        """
        same = (self._classes[1:] == self._classes[:-1]) & (self._classes[1:] != STRANGER)
        return (self._faces[1:] * self._faces[:-1]).sum(1)[same]

    def evidence(self, genuine: Tensor, ranks: Ranks) -> Evidence:
        """Combines all ranks' impostor scores with the `genuine` scores of faces with their true class."""
        pairs, total, squares = ranks.sum(self._moments).tolist()
        mean, known = total / max(pairs, 1), self._classes != STRANGER
        kept = min(len(genuine), _GENUINE_SCORES)
        return Evidence(
            top_impostor_scores=_rounded(_highest(ranks.gather_uneven(self._top))),
            impostor_mean=mean,
            impostor_variance=squares / max(pairs, 1) - mean**2,
            impostor_pairs=round(pairs),
            genuine_scores=_rounded(genuine.sort().values[torch.arange(kept) * len(genuine) // max(kept, 1)]),
            genuine_trials=len(genuine),
            people=len(self._classes[known].unique()) + int((~known).sum()),
            dims=self._faces.shape[1],
        )


def _highest(scores: Tensor) -> Tensor:
    return scores.topk(min(_TOP_SCORES, len(scores))).values


def _rounded(scores: Tensor) -> list[float]:
    return scores.double().round(decimals=5).tolist()
