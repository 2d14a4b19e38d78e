"""Renders `evaluate --report` as one HTML page that needs no other file."""

from typing import Any

import numpy as np
import pyarrow as pa

from oneshot_dist.commands.evaluate.charts import norms_chart, precision_chart
from oneshot_dist.commands.evaluate.measures import CLASSIFIERS, Groups
from oneshot_dist.files.pages import render_page
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.shards.shard_set import STRANGER, Shards

_MISTAKES = 12
_TITLES = {"base": "Base people", "low_shot": "Low-shot people"}


def render_report(
    model: Model, shards: Shards, faces: pa.Table, groups: Groups, summary: dict[str, Any]
) -> str:
    charts = {
        _TITLES[group]: precision_chart(_TITLES[group], faces, member, photos, by_recall=False)
        for group, (member, photos) in groups.items()
        if member.any()
    }
    if summary["known"] and summary["strangers"]:
        title, everyone = "Among strangers", np.ones(len(faces), bool)
        charts[title] = precision_chart(title, faces, everyone, summary["known"], by_recall=True)
    weights = (chunk.read_file(model.root, "weights")[0] for chunk in model.manifest.chunks)
    norms = np.concatenate([np.linalg.norm(block, axis=1) for block in weights])
    return render_page(
        "report.html",
        model=model,
        shards=shards,
        summary=summary,
        classifiers=CLASSIFIERS,
        charts=charts,
        norms=norms_chart(norms[model.is_active], model.active_people(["low_shot"])["low_shot"].to_numpy()),
        mistakes=_mistakes(model, shards, faces),
    )


def _mistakes(model: Model, shards: Shards, faces: pa.Table) -> dict[str, list[dict[str, Any]]]:
    truth, rows = faces["truth"].to_numpy(), faces["row"].to_numpy()
    kinds = {
        "Known people taken for someone else": ((rows != truth) & (truth != STRANGER), "descending"),
        "Strangers with the highest scores": (truth == STRANGER, "descending"),
        "Known people with the lowest scores": (rows == truth, "ascending"),
    }
    worst = {
        title: faces.filter(member).sort_by([("score", order)])[:_MISTAKES].to_pylist()
        for title, (member, order) in kinds.items()
    }
    shown = [face for examples in worst.values() for face in examples]
    people = {row: model.person(row) for face in shown for row in {face["row"], face["truth"]} - {STRANGER}}
    references = model.reference_crops({person["person_id"] for person in people.values()})
    for face in shown:
        tar = shards.root / shards.manifest.shards[face["shard"]].tar.path
        face["pictures"] = [("This photo", tar.read_range(face["offset"], face["size"]))]
        for row, role in {face["truth"]: "Label", face["row"]: "Candidate"}.items():
            if person := people.get(row):
                face["pictures"].append((f"{role}: {person['name']}", references.get(person["person_id"])))
    return worst
