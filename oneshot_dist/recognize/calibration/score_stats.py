"""Gathers the evidence for a threshold. A face whose own class is hidden serves as a stranger."""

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
    """Unit-length faces, each with its class or STRANGER, to be tried against every class."""

    def __init__(self, faces: Tensor, classes: Tensor) -> None:
        self._faces, self._classes = faces, classes
        self._top = faces.new_empty(0)
        self._moments = faces.new_zeros(3, dtype=torch.float64)  # count, sum, sum of squares

    @classmethod
    def from_gallery(
        cls, own: ClassFeatures, classes: Tensor, ranks: Ranks, device: torch.device
    ) -> ScoreStats:
        """Some photos of each of `classes`, from whichever rank holds them, and any of strangers."""
        rows, strangers = own.held(classes), own.strangers[: _STRANGERS // ranks.size]
        faces, counts = own.some_photos(rows, _PHOTOS_EACH)
        labels = (rows + own.share.start).repeat_interleave(counts), torch.full((len(strangers),), STRANGER)
        columns = torch.cat([faces, strangers]).float(), torch.cat(labels)
        return cls(*(ranks.gather_uneven(each.to(device)) for each in columns))

    def update(self, tried: np.ndarray, centres: np.ndarray, offsets: np.ndarray) -> None:
        """Tries every face against some classes."""
        directions, lower = (torch.tensor(each).to(self._faces) for each in (centres, offsets))
        classes = torch.tensor(tried, device=self._faces.device)
        for faces, own in zip(
            self._faces.split(_FACES_A_PASS), self._classes.split(_FACES_A_PASS), strict=True
        ):
            scores, is_own = score_matrix(faces, directions, lower), own[:, None] == classes
            scores.masked_fill_(is_own, 0)
            self._moments[0] += scores.numel() - is_own.sum()
            self._moments[1:] += torch.stack([scores.sum(), scores.square().sum()])
            cut = self._top[-1] if len(self._top) == _TOP_SCORES else -torch.inf
            scores.masked_fill_(is_own, -torch.inf)
            self._top = _highest(torch.cat([self._top, scores[scores > cut]]))

    def photo_pairs(self) -> Tensor:
        """Cosines between neighbouring faces of one class: the scores of a person enrolled from one photo."""
        same = (self._classes[1:] == self._classes[:-1]) & (self._classes[1:] != STRANGER)
        return (self._faces[1:] * self._faces[:-1]).sum(1)[same]

    def evidence(self, genuine: Tensor, ranks: Ranks) -> Evidence:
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
