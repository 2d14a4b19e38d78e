"""Runs `oneshot calibrate`: commits a model version whose threshold is fitted on the user's sample."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from oneshot_dist.commands.calibrate.decisions import goal_from_decisions
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.relocation import is_same_place
from oneshot_dist.formats.model.threshold import Evidence, NamingGoal
from oneshot_dist.formats.model.version import Model, ModelManifest
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.shards.shard_set import STRANGER, Shards
from oneshot_dist.messages import notice
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.recognize.calibration.score_stats import ScoreStats
from oneshot_dist.recognize.calibration.threshold import fit_threshold, least_recall, people_lacking
from oneshot_dist.recognize.embedder import local_device
from oneshot_dist.recognize.scoring.scorer_stage import features_of
from oneshot_dist.recognize.scoring.scores import paired_scores
from oneshot_dist.recognize.shard_scoring import embed_shards
from oneshot_dist.spec.measure import CalibrateSpec

_LEAST_PEOPLE = 20  # Fewer would give worse evidence than the gallery's, which it replaces.


def run(spec: CalibrateSpec) -> dict[str, Any]:
    model, sample = Model.open(Location.of(spec.model)), Location.of(spec.shards)
    asked = spec.model_dump(include=set(NamingGoal.model_fields), exclude_none=True)
    goal = model.manifest.threshold.goal.model_copy(update=asked | {"value": None})
    if not (sample / "commits").is_folder():
        return _from_shards(model, Shards.open(sample), goal, spec)
    results = Results.open(sample)
    model.require_own_results(results)
    goal, judged = goal_from_decisions(model, results, goal)
    model = _commit(model, model.manifest.threshold.evidence, goal)
    return {"version": model.version, **model.manifest.threshold.summary(), "decisions": judged}


def _from_shards(model: Model, shards: Shards, goal: NamingGoal, spec: CalibrateSpec) -> dict[str, Any]:
    is_training_place = is_same_place(shards.root, model.training_shards().location)
    if shards.manifest.fingerprint == model.manifest.shards_fingerprint or is_training_place:
        raise OneShotError(f"{shards.root}: the model was trained on these very photos; give it others")
    faces = embed_shards(model, shards, spec.device)
    features = normalize(features_of(faces, model.manifest.dims)).to(local_device(spec.device))
    evidence = _gather(model, features, faces["truth"].to_numpy(), faces["label"].to_numpy())

    lacking = max(_LEAST_PEOPLE - evidence.people, people_lacking(evidence, goal, model.classes))
    if lacking:
        raise OneShotError(
            f"{shards.root}: too thin to show {goal.precision:.4g} precision. It has {evidence.people:,} "
            f"people whom the embedder never trained on, and needs about {lacking:,} more. "
            "The model is unchanged"
        )
    model = _commit(model, evidence, goal)
    threshold = model.manifest.threshold
    if threshold.value is None:
        notice(f"warning: this model now names nobody: {threshold.basis}")
    knows_recall = threshold.value is not None and evidence.genuine_trials
    return {
        "version": model.version,
        **threshold.summary(),
        "precision_at_least": goal.precision if threshold.value is not None else None,
        "recall_at_least": least_recall(evidence, goal, threshold.value or 1) if knows_recall else None,
        "confidence": goal.confidence,
        "known": evidence.genuine_trials,
        "strangers": len(faces) - evidence.genuine_trials,
    }


def _commit(model: Model, evidence: Evidence, goal: NamingGoal) -> Model:
    def recalibrated(latest: Model) -> ModelManifest:
        if latest.manifest.id != model.manifest.id:
            raise OneShotError(f"{model.root}: it was trained anew meanwhile; run this again")
        threshold = fit_threshold(evidence, goal, int(latest.is_active.sum()))
        return latest.draft("calibrate", threshold=threshold).manifest

    return Model.revise(model.root, recalibrated)


def _gather(model: Model, features: Tensor, truth: np.ndarray, labels: np.ndarray) -> Evidence:
    # A backbone keeps the people it trained on apart too well for them to stand for strangers.
    unseen = ~np.append(model.people(["seen"])["seen"].to_numpy(), False)[truth]
    # Photos of one named stranger are one person's, so they share a class that the model lacks.
    classes = np.where((truth == STRANGER) & (labels != STRANGER), model.classes + labels, truth)
    stats = ScoreStats(features[torch.tensor(unseen)], torch.tensor(classes[unseen]).to(features.device))
    genuine = []
    for chunk in model.manifest.chunks:
        chunk_classes, centres, offsets = model.active_centres(chunk)
        stats.update(chunk_classes, centres, offsets)
        in_chunk = np.isin(truth, chunk_classes)
        rows = np.searchsorted(chunk_classes, truth[in_chunk])
        pairs = features.cpu().numpy()[in_chunk], centres[rows], offsets[rows]
        genuine.append(paired_scores(*map(torch.from_numpy, pairs)))
    evidence = stats.evidence(torch.cat(genuine), Ranks())
    return evidence.model_copy(update={"from_sample": True})
