"""Runs `oneshot evaluate`: measures every classifier on labelled test shards."""

from typing import Any

import numpy as np
import pyarrow as pa

from oneshot_dist.commands.evaluate.measures import CLASSIFIERS, Groups, at_threshold, best_recall, closed_set
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.threshold import decide_naming
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.shards.shard_set import STRANGER, Shards
from oneshot_dist.messages import notice
from oneshot_dist.recognize.shard_scoring import classes_by_label, score_shards
from oneshot_dist.spec.measure import EvaluateSpec


def run(spec: EvaluateSpec) -> dict[str, Any]:
    model, shards = Model.open(Location.of(spec.model)), Shards.open(Location.of(spec.shards))
    report = Location.of(spec.report) if spec.report else None
    if report and report.is_folder():
        raise OneShotError(f"{report}: this is a folder; --report takes the name of a file")
    if shards.manifest.fingerprint == model.manifest.shards_fingerprint:
        notice("warning: the model was trained on these very photos, so the figures flatter it")
    faces = score_shards(model, shards, spec.scorers, spec.device)
    groups = _groups(model, shards, faces["truth"].to_numpy())
    summary = _measure(model, faces, groups) | {"skipped": shards.manifest.skipped}
    if report:
        from oneshot_dist.commands.evaluate.report import render_report  # matplotlib takes a second to import

        report.write(render_report(model, shards, faces, groups, summary).encode())
        summary["report"] = report.url
    return summary


def _groups(model: Model, shards: Shards, truth: np.ndarray) -> Groups:
    low_shot, tested = model.people(["low_shot"])["low_shot"].to_numpy(), shards.people()
    classes = classes_by_label(model, shards)[:-1]
    listed = tested["photos"].to_numpy() + tested["skipped"].to_numpy()
    members = {"base": np.append(~low_shot, False), "low_shot": np.append(low_shot, False)}
    return {group: (member[truth], int(listed[member[classes]].sum())) for group, member in members.items()}


def _measure(model: Model, faces: pa.Table, groups: Groups) -> dict[str, Any]:
    truth, known = faces["truth"].to_numpy(), sum(photos for _, photos in groups.values())
    if not known:
        notice("warning: no name in these shards is in the model, so every face counts as a stranger")
    summary: dict[str, Any] = {
        "model_version": model.version,
        "known": known,
        "strangers": int((truth == STRANGER).sum()),
    }
    for name, classifier in CLASSIFIERS.items():
        correct, scores = classifier.answers(faces)
        summary[name] = {
            group: closed_set(correct[member], scores[member], photos)
            for group, (member, photos) in groups.items()
        } | {"recall_at_99": best_recall(correct, scores, known)}
    threshold = model.manifest.threshold
    naming = decide_naming(faces["score"], threshold.value, threshold.review)
    figures = at_threshold(faces["row"].to_numpy() == truth, naming.named, known)
    return summary | {"naming": {"threshold": threshold.value, **figures, "review": int(naming.review.sum())}}
