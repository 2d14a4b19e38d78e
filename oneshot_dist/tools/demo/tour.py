"""`oneshot demo` runs every stage on drawn faces, as a user would run it."""

import csv
from pathlib import Path
from typing import Any

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.jobs.run import run_job
from oneshot_dist.messages import notice
from oneshot_dist.spec import JobSpec
from oneshot_dist.spec.ingest import IngestSpec
from oneshot_dist.spec.measure import EvaluateSpec
from oneshot_dist.spec.tag import ExportSpec, TagSpec
from oneshot_dist.spec.train import Network, PhaseOne, TrainSpec
from oneshot_dist.tools.demo.contact_sheet import TaggedFace, save_contact_sheet
from oneshot_dist.tools.demo.population import Population

_PEOPLE = Population(base=1000, base_photos=6, one_shot=100, strangers=500, size=32)
_WORKERS = 2
_NETWORK = Network(width=16)
_PHASE_ONE = PhaseOne(epochs=16, batch_size=128, learning_rate=0.1, ccs_weight=1)


def run_demo(out: str) -> dict[str, Any]:
    folder = _claim_folder(out)
    notice(
        "This demo draws its own face crops, so it downloads nothing and needs no detector. "
        f"It has {_PEOPLE.base:,} people with {_PEOPLE.base_photos} photos, {_PEOPLE.one_shot} with one, "
        f"and {_PEOPLE.strangers} strangers. Its figures say nothing about real photos."
    )
    _PEOPLE.save(folder / "photos")
    photos, train, test, model, results, tags = (
        str(folder / name)
        for name in ("photos", "train-shards", "test-shards", "model", "results", "tags.csv")
    )
    jobs: dict[str, JobSpec] = {
        "ingest": IngestSpec(source=f"{photos}/train.csv", out=train, detector="none", size=_PEOPLE.size),
        "ingest_test": IngestSpec(source=f"{photos}/test.csv", out=test, detector="none", size=_PEOPLE.size),
        "train": TrainSpec(
            shards=train, out=model, workers=_WORKERS, device="cpu", network=_NETWORK, phase_one=_PHASE_ONE
        ),
        "evaluate": EvaluateSpec(model=model, shards=test, device="cpu"),
        "tag": TagSpec(model=model, corpus=f"{photos}/test", out=results, detector="none", device="cpu"),
        "export": ExportSpec(results=results, out=tags),
    }
    summary: dict[str, Any] = {}
    for number, (name, spec) in enumerate(jobs.items(), 1):
        notice(f"\n[{number}/{len(jobs)}] oneshot {spec.job}")
        summary[name] = run_job(spec)
    sheet = folder / "contact-sheet.png"
    save_contact_sheet(_group_faces(Path(tags)), sheet)
    return summary | {"tags": tags, "contact_sheet": str(sheet)}


def _claim_folder(out: str) -> Path:
    """Returns a folder that is new, empty or an earlier demo's.

    The demo writes files with everyday names, so it must not share a folder.
    """
    location = Location.of(out)
    if not location.is_local:
        raise OneShotError(f"{out}: the demo needs a local folder")
    folder = Path(location.url)
    folder.mkdir(parents=True, exist_ok=True)
    marker = folder / ".oneshot-demo"
    if not marker.exists() and any(folder.iterdir()):
        raise OneShotError(f"{folder}: already holds other files; give --out a new or empty folder")
    marker.touch()
    return folder


def _group_faces(tags: Path) -> dict[str, list[TaggedFace]]:
    """Returns each person's first test photo, named or not, grouped by the kind of person."""
    faces: dict[int, TaggedFace] = {}
    with tags.open(newline="") as stream:
        for row in csv.DictReader(stream):
            person = int(Path(row["path"]).stem.partition("-")[0])
            faces.setdefault(
                person, TaggedFace(row["path"], row["person"], _PEOPLE.name(person), float(row["score"]))
            )
    titles = {"base": "Base people", "one-shot": "People learned from one photo", "": "Strangers"}
    return {
        title: [face for _, face in sorted(faces.items()) if face.truth.partition(" ")[0] == kind]
        for kind, title in titles.items()
    }
