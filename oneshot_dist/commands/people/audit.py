"""Runs `review audit`, which finds likely wrong labels, and people enrolled under two names."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.uses import Place
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.shards.shard_set import STRANGER, Shards
from oneshot_dist.messages import notice
from oneshot_dist.recognize.embedder import local_device
from oneshot_dist.recognize.scoring.nearest_classes import nearest_others
from oneshot_dist.recognize.scoring.scorer_stage import features_of
from oneshot_dist.recognize.shard_scoring import embed_shards

COLUMNS = ("finding", "person", "person_id", "other", "other_id", "score", "own_score", "path")
MAX_PHOTOS = 2_000_000


def audit(model: Model, shards: Location | None) -> list[dict[str, Any]]:
    """Returns the findings.

    Every person and photo is compared with every person, so time grows with that product.
    """
    model.require_people()
    device, photos = local_device("auto"), None
    place = Place(shards) if shards else model.training_shards()
    if place.is_usable:
        photos = Shards.open(place.location)
    elif place.belongs_to:
        notice(
            f"warning: {place.location} belongs to {place.belongs_to}, so no photo's label is checked; "
            "to check them, name the shards in the command"
        )
    else:
        notice(f"warning: {place.location} is gone, so no photo's label is checked")
    if max(model.classes, photos.manifest.images if photos else 0) > MAX_PHOTOS:
        raise OneShotError(f"{model.root}: an audit takes at most {MAX_PHOTOS:,} people and as many photos")
    return _two_names(model, device) + (_wrong_labels(model, photos, device) if photos else [])


def _two_names(model: Model, device: str) -> list[dict[str, Any]]:
    rows = np.flatnonzero(model.is_active)
    pairs: dict[frozenset[int], dict[str, Any]] = {}
    scores, others = nearest_others(model, torch.from_numpy(model.centres(rows)).to(device), rows)
    for at in np.argsort(-scores):
        if scores[at] < model.manifest.threshold.evidence.alike(model.classes):
            break
        pair = rows[at], others[at]
        pairs.setdefault(frozenset(pair), _finding(model, "two_names", *pair, scores[at]))
    return list(pairs.values())


def _wrong_labels(model: Model, shards: Shards, device: str) -> list[dict[str, Any]]:
    faces = embed_shards(model, shards, "auto")
    faces = faces.filter(faces["truth"].to_numpy() != STRANGER)
    features, truth = normalize(features_of(faces, model.manifest.dims)), faces["truth"].to_numpy()
    _, owners, counts = torch.tensor(truth).unique(return_inverse=True, return_counts=True)
    sums = features.new_zeros(len(counts), features.shape[1]).index_add_(0, owners, features)
    # A photo's genuine score is its cosine with the mean of the person's other photos.
    genuine = (features * normalize(sums[owners] - features)).sum(1).numpy()
    scores, others = nearest_others(model, features.to(device), truth)
    evidence = model.manifest.threshold.evidence
    is_like_another = (scores > genuine + evidence.deviation) & (scores >= evidence.alike(model.classes))
    is_odd = (genuine < evidence.unlike) | is_like_another
    return [
        _finding(model, "wrong_label", truth[at], others[at], scores[at])
        | {"own_score": round(float(genuine[at]), 4), "path": faces["path"][at].as_py()}
        for at in sorted(np.flatnonzero(is_odd & (counts[owners] > 1).numpy()), key=genuine.__getitem__)
    ]


def _finding(model: Model, kind: str, row: int, other: int, score: float) -> dict[str, Any]:
    first, second = model.person(row), model.person(other)
    people = first["name"], first["person_id"], second["name"], second["person_id"]
    return dict(zip(COLUMNS, (kind, *people, round(float(score), 4), None, None), strict=True))
