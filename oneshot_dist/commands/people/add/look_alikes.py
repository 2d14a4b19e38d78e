"""Finds photos about to be enrolled that seem to show someone other than the person they are given for."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from oneshot_dist.formats.model.threshold import Evidence
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.enrolment.crop_features import CropFeatures
from oneshot_dist.recognize.enrolment.revision import Enrolment
from oneshot_dist.recognize.scoring.nearest_classes import nearest_others

_NEWCOMERS_PER_PASS = 1024
_NO_CLASS = -1
_NEWCOMERS_FOR_EVIDENCE = 20


class LookAlike(NamedTuple):
    person: dict[str, Any]  # The photos were given for this person.
    crops: list[bytes]
    other: dict[str, Any]  # They look like this one, who is enrolled or is being added too.
    score: float


def find_look_alikes(model: Model, enrolments: list[Enrolment], features: CropFeatures) -> list[LookAlike]:
    """Compares each newcomer as a whole, and then every other photo alone, with everyone else."""
    newcomers = [enrolment for enrolment in enrolments if not enrolment.replaces]
    threshold = model.manifest.threshold
    alike = _best_evidence(model, newcomers, features).alike(model.classes + len(newcomers))
    min_score = min(threshold.value or 1, alike)
    found = list(_among_newcomers(model, newcomers, features, min_score, alike)) if newcomers else []
    flagged = {look_alike.person["person_id"] for look_alike in found}
    others = [
        enrolment
        for enrolment in enrolments
        if enrolment.person["person_id"] not in flagged and (enrolment.replaces or len(enrolment.photos) > 1)
    ]
    return found + (list(_among_photos(model, others, features, min_score)) if others else [])


def _best_evidence(model: Model, newcomers: list[Enrolment], features: CropFeatures) -> Evidence:
    """Returns how different people score. Many newcomers show that better than a gallery of a few does."""
    evidence = model.manifest.threshold.evidence
    if evidence.people >= _NEWCOMERS_FOR_EVIDENCE or len(newcomers) < _NEWCOMERS_FOR_EVIDENCE:
        return evidence
    faces = features(newcomer.crops[0] for newcomer in newcomers[:_NEWCOMERS_PER_PASS])
    cosines = (faces @ faces.T)[~torch.eye(len(faces), dtype=torch.bool)]
    moments = {"impostor_mean": float(cosines.mean()), "impostor_variance": float(cosines.var())}
    return evidence.model_copy(update=moments)


def _among_newcomers(
    model: Model, newcomers: list[Enrolment], features: CropFeatures, min_score: float, alike: float
) -> Iterator[LookAlike]:
    """Yields the newcomers who look like someone enrolled, or like another newcomer.

    Two newcomers who look alike are both reported, since nothing shows which name is the wrong one.
    """
    centres = normalize(torch.stack([features(newcomer.crops).sum(0) for newcomer in newcomers]))
    scores, rows = nearest_others(model, centres, np.full(len(newcomers), _NO_CLASS))
    for number, (cosine, twin) in enumerate(_nearest_in_batch(centres)):
        person, crops = newcomers[number].person, newcomers[number].crops
        if scores[number] >= min_score:
            yield LookAlike(person, crops, model.person(int(rows[number])), float(scores[number]))
        elif cosine >= alike:
            yield LookAlike(person, crops, newcomers[twin].person, cosine)


def _nearest_in_batch(centres: Tensor) -> Iterator[tuple[float, int]]:
    for start in range(0, len(centres), _NEWCOMERS_PER_PASS):
        cosines = centres[start : start + _NEWCOMERS_PER_PASS] @ centres.T
        cosines.diagonal(start).fill_(-torch.inf)
        best = cosines.max(1)
        yield from zip(best.values.tolist(), best.indices.tolist(), strict=True)


def _among_photos(
    model: Model, enrolments: list[Enrolment], features: CropFeatures, min_score: float
) -> Iterator[LookAlike]:
    """Yields the photos that are more like someone else than like the person they are given for."""
    known_rows = [enrolment.replaces[0] for enrolment in enrolments if enrolment.replaces]
    centres = dict(zip(known_rows, torch.from_numpy(model.centres(np.array(known_rows, int))), strict=True))
    photos, rows, genuine_scores = [], [], []
    for enrolment in enrolments:
        given = features(enrolment.crops)
        row = enrolment.replaces[0] if enrolment.replaces else _NO_CLASS
        # A newcomer has no centre yet, so each photo is compared with the mean of their other photos.
        person_centre = centres[row] if enrolment.replaces else normalize(given.sum(0) - given)
        photos += [(enrolment.person, crop) for crop in enrolment.crops]
        rows += [row] * len(given)
        genuine_scores += (given * person_centre).sum(1).tolist()
    scores, others = nearest_others(model, features(crop for _, crop in photos), np.array(rows))
    for (person, crop), score, other, genuine in zip(photos, scores, others, genuine_scores, strict=True):
        if score >= min_score and score > genuine:
            yield LookAlike(person, [crop], model.person(int(other)), float(score))
