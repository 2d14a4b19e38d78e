"""`oneshot evaluate`: both classifiers on labelled test shards."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.evaluate.measures import at_threshold, best_recall, closed_set
from oneshot_dist.progress import Bars, notice
from oneshot_dist.recognize.stages import scoring_stages
from oneshot_dist.spec import EvaluateSpec
from oneshot_dist.storage import Location
from oneshot_dist.store.model import Model
from oneshot_dist.store.shards import STRANGER, Shards
from oneshot_dist.workers import map_tables


def run(spec: EvaluateSpec) -> dict[str, Any]:
    model, shards = Model.open(Location.of(spec.model)), Shards.open(Location.of(spec.shards))
    size = model.manifest.crop_size
    if shards.manifest.crop_size != size:
        raise OneShotError(f"{shards.root}: the model takes {size}-pixel crops; ingest with --size {size}")
    if shards.manifest.fingerprint == model.manifest.shards_fingerprint:
        notice("warning: the model was trained on these very photos, so the figures flatter it")
    return _measure(model, shards, _score(model, shards, spec))


def _score(model: Model, shards: Shards, spec: EvaluateSpec) -> pa.Table:
    work = pa.table(
        {"number": [number for number, shard in enumerate(shards.manifest.shards) if shard.images]}
    )
    stages = scoring_stages(
        "oneshot_dist.evaluate.scorer:ShardScorer", (shards,), model, spec.scorers, spec.device
    )
    scored: list[pa.Table] = []
    with Bars() as bars:
        bars.show("Scoring", 0, shards.manifest.images)
        for faces in map_tables(stages, work, spec.device, 1):
            scored.append(faces)
            bars.show("Scoring", sum(map(len, scored)), shards.manifest.images)
    return pa.concat_tables(scored)


def _measure(model: Model, shards: Shards, faces: pa.Table) -> dict[str, Any]:
    enrolled, tested = model.people(["name", "low_shot"]), shards.people()
    # People are matched by name, and one whom the model lacks is a stranger. A last entry serves label -1.
    row_of_label = pc.index_in(tested["name"], enrolled["name"]).fill_null(STRANGER).to_numpy()
    truth = np.append(row_of_label, STRANGER)[faces["label"].to_numpy()]
    low_shot = enrolled["low_shot"].to_numpy()
    members = {"base": np.append(~low_shot, False), "low_shot": np.append(low_shot, False)}
    listed = tested["photos"].to_numpy() + tested["skipped"].to_numpy()
    photos = {group: int(listed[member[row_of_label]].sum()) for group, member in members.items()}
    known = sum(photos.values())
    if not known:
        notice("warning: no name in these shards is in the model, so every face counts as a stranger")

    summary: dict[str, Any] = {
        "model_version": model.version,
        "known": known,
        "strangers": int((truth == STRANGER).sum()),
        "skipped": shards.manifest.skipped,
    }
    for classifier, prefix in (("mlr", ""), ("ntuple", "ntuple_")):
        correct, scores = faces[f"{prefix}row"].to_numpy() == truth, faces[f"{prefix}score"].to_numpy()
        summary[classifier] = {
            group: closed_set(correct[member[truth]], scores[member[truth]], photos[group])
            for group, member in members.items()
        } | {"recall_at_99": best_recall(correct, scores, known)}
    threshold = model.manifest.threshold.value
    named = faces["score"].to_numpy() >= (np.inf if threshold is None else threshold)
    naming = at_threshold(faces["row"].to_numpy() == truth, named, known)
    return summary | {"naming": {"threshold": threshold, **naming}}
