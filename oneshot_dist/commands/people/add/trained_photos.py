"""Finds which of the photos given to `people add` a model was already trained on.

A model lists no training photos, and its shards may be gone. It does keep the features of a few
photos of each person, and the mean of all of them, which is enough to recognise a person's folder.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from oneshot_dist.formats.model.photos import training_photos
from oneshot_dist.formats.model.version import Model
from oneshot_dist.ntuple.classifier import dequantize, quantize
from oneshot_dist.recognize.enrolment.crop_features import CropFeatures
from oneshot_dist.recognize.enrolment.person_features import PersonFeatures, stored_people

# Rounding alone can lower a cosine of 1 by these shares of the way down to a stranger's cosine.
_PHOTO_TOLERANCE, _MEAN_TOLERANCE = 0.01, 0.001


class Candidates(NamedTuple):
    """Crops that may have been among the photos of one trained class."""

    row: int
    usable: list[bytes]
    refused: list[bytes]  # These are the faces of photos refused now, which training may have taken.


def find_trained(model: Model, candidates: list[Candidates], features: CropFeatures) -> list[set[bytes]]:
    """Returns, for each entry, those of its usable crops that its class was trained on."""
    counts = {entry.row: model.person(entry.row)["photos"] for entry in candidates}
    stored = stored_people(model, counts)
    scale = 1 - model.manifest.threshold.evidence.impostor_mean
    found = [_by_features(entry, stored[entry.row], features, scale) for entry in candidates]
    # Reading the shards' indexes is slow for a large training set, so it is the last resort.
    unsettled = [
        (entry, known)
        for entry, known in zip(candidates, found, strict=True)
        if len(known) < len(entry.usable)
        and counts[entry.row] > max(len(known), len(stored[entry.row].photos))
    ]
    people = [model.person(entry.row) for entry, _ in unsettled]
    in_shards = training_photos(model, people) if people else {}
    for (entry, known), person in zip(unsettled, people, strict=True):
        known.update({photo.jpeg for photo in in_shards.get(person["labels"][0], ())} & set(entry.usable))
    return found


def _by_features(
    entry: Candidates, person: PersonFeatures, features: CropFeatures, scale: float
) -> set[bytes]:
    """Returns the usable crops that match a stored photo's feature, or that together make up the centre."""
    crops = [*entry.usable, *entry.refused]
    given = features(crops)
    kept = torch.cat([person.photos, person.fillers])[: person.photo_count]
    is_known = (dequantize(quantize(given)) @ kept.T).amax(1) >= 1 - _PHOTO_TOLERANCE * scale
    if len(crops) >= person.photo_count:
        members = _nearest_subset(given, person.centre, person.photo_count)
        cosine = torch.cosine_similarity(given[members].sum(0), person.centre, dim=0)
        if cosine >= 1 - _MEAN_TOLERANCE * scale:
            is_known |= members
    return {crop for crop, known in zip(crops, is_known.tolist(), strict=True) if known} & set(entry.usable)


def _nearest_subset(features: Tensor, centre: Tensor, count: int) -> Tensor:
    """Returns a mask of `count` features whose mean points at `centre`, by dropping one at a time."""
    members = torch.ones(len(features), dtype=torch.bool)
    for _ in range(len(features) - count):
        cosines_without = normalize(features[members].sum(0) - features) @ centre
        members[cosines_without.masked_fill(~members, -torch.inf).argmax()] = False
    return members
