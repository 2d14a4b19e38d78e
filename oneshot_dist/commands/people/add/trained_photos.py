"""Finds which of the photos given to `people add` a model was already trained on.

A model lists no training photos, and its shards may be gone. It does keep the features of a few
photos of each person, and the mean of all of them, which is enough to recognise a person's folder.
"""

from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from torch.nn.functional import normalize

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import map_threaded
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.shards.shard_set import Shard, Shards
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
    in_shards = _in_shards(model, [entry for entry, _ in unsettled]) if unsettled else {}
    for entry, known in unsettled:
        known.update(in_shards.get(entry.row, set()).intersection(entry.usable))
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


def _in_shards(model: Model, candidates: list[Candidates]) -> dict[int, set[bytes]]:
    """Returns the stored crops of each class that are as long as a candidate, if the shards are there."""
    found: dict[int, set[bytes]] = defaultdict(set)
    with suppress(OneShotError, OSError):
        shards = Shards.open(model.training_shards().location)
        if shards.manifest.fingerprint != model.manifest.shards_fingerprint:
            return {}
        names = pa.array([model.person(entry.row)["labels"][0] for entry in candidates], pa.string())
        labels = pc.index_in(names, shards.people()["name"]).to_pylist()
        rows = {
            label: entry.row for label, entry in zip(labels, candidates, strict=True) if label is not None
        }
        sizes = np.unique([len(crop) for entry in candidates for crop in entry.usable])
        is_wanted = pc.field("label").isin(pa.array(rows, pa.int32())) & pc.field("size").isin(sizes)

        def read(shard: Shard) -> list[tuple[int, bytes]]:
            index = shard.read_index(shards.root, ["label", "offset", "size"]).filter(is_wanted)
            tar = shards.root / shard.tar.path
            return [
                (crop["label"], tar.read_range(crop["offset"], crop["size"])) for crop in index.to_pylist()
            ]

        for crops in map_threaded(read, shards.manifest.shards):
            for label, crop in crops:
                found[rows[label]].add(crop)
    return found
