"""Turns people's features into class rows. Training and adding a person later both come here."""

from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.formats.model.classes import ClassArrays
from oneshot_dist.formats.model.scoring import Scoring
from oneshot_dist.ntuple.classifier import TupleTable, quantize
from oneshot_dist.ntuple.rule import Rule
from oneshot_dist.recognize.enrolment.class_features import ClassFeatures

_COHORT = 1024
_NEAREST = 100
_TUPLE_COHORT = 128
_MANY_PHOTOS = 0.5  # impostor deviations by which a mean of many photos must score higher than one photo
_CLASSES_A_PASS = 2048


class Cohort(NamedTuple):
    """A sample of the enrolled people, who stand in for strangers when scores are normalised."""

    classes: Tensor
    centres: Tensor

    @staticmethod
    def rows(classes: int, most: int = _COHORT) -> Tensor:
        """Returns up to `most` class numbers, evenly spaced over that many classes."""
        count = min(most, classes)
        return torch.arange(count) * classes // max(count, 1)

    def nearest_impostors(self, centres: Tensor, classes: Tensor) -> Tensor:
        """Returns each class's mean cosine with its nearest in the cohort, scaled down for a small cohort."""
        sums = []
        for batch, batch_classes in zip(
            centres.split(_CLASSES_A_PASS), classes.split(_CLASSES_A_PASS), strict=True
        ):
            cosines = (batch @ self.centres.T).masked_fill_(batch_classes[:, None] == self.classes, -2)
            nearest = cosines.topk(max(0, min(_NEAREST, len(self.classes) - 1)), sorted=False).values
            sums.append(nearest.where(nearest > -2, 0).sum(1))  # A merged person can be in it twice.
        return torch.cat(sums) / _NEAREST

    def statistics(self) -> dict[str, float]:
        cosines = (self.centres @ self.centres.T)[self.classes[:, None] != self.classes]
        return {
            "usual_impostor": float(self.nearest_impostors(self.centres, self.classes).mean()),
            "impostor_spread": float(cosines.std()) if len(cosines) else 0.0,
        }


def class_arrays(
    features: ClassFeatures,
    rows: slice,
    weights: Tensor,
    cohort: Cohort,
    scoring: Scoring,
    means: tuple[Tensor, Tensor] | None = None,
) -> ClassArrays:
    """Returns what a model stores of these classes, computed on the device of `weights` and `cohort`.

    `means` is each class's centre and number of photos, where `features` does not hold all of them.
    """
    device, first = weights.device, features.share.start + rows.start
    centres, totals = (
        tensor.to(device) for tensor in means or (features.centres(rows), features.photos[rows])
    )
    offsets = centres.new_zeros(len(centres))
    if scoring.classifier.corrected:
        # Some people resemble many others, and so draw high scores from strangers.
        impostors = cohort.nearest_impostors(centres, first + torch.arange(len(centres), device=device))
        many = 1 - 1 / totals
        offsets = impostors - scoring.usual_impostor + _MANY_PHOTOS * scoring.impostor_spread * many
    vectors = quantize(features.spread(rows, scoring.ntuple.vectors).to(device))
    table = TupleTable(vectors, torch.tensor(scoring.tuple_positions), Rule.of(scoring.ntuple))
    tuple_cohort = Cohort.rows(len(cohort.classes), _TUPLE_COHORT).to(device)
    baselines = table.baselines(quantize(cohort.centres[tuple_cohort]), cohort.classes[tuple_cohort] - first)
    photos, counts = features.some_photos(rows, scoring.classifier.neighbours)
    arrays = weights, centres.half(), offsets, vectors, baselines, quantize(photos), counts
    return ClassArrays(*(tensor.cpu().numpy() for tensor in arrays))
