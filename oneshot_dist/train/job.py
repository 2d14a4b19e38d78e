"""`oneshot train`: shards to a new model version."""

import secrets
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.metrics import published
from oneshot_dist.progress import Bars, notice
from oneshot_dist.spec import TrainSpec
from oneshot_dist.storage import Location
from oneshot_dist.store.model import PEOPLE, Backbone, Model, ModelManifest, OnnxFile
from oneshot_dist.store.records import StoredFile, fingerprint, sha256
from oneshot_dist.store.shards import Shards
from oneshot_dist.store.tables import write_table
from oneshot_dist.train.launch import launch
from oneshot_dist.train.monitor import Monitor
from oneshot_dist.train.plan import Outcome, Plan, TrainedBackbone
from oneshot_dist.train.roster import Roster
from oneshot_dist.train.stream import Stream
from oneshot_dist.vision.embed import OnnxEmbedder
from oneshot_dist.vision.hub import read_model_file


def run(spec: TrainSpec) -> dict[str, Any]:
    shards, root = Shards.open(Location.of(spec.shards)), Location.of(spec.out)
    previous = Model.latest(root)
    given = _given_weights(spec)
    # Where and on how many workers it runs is not part of what a model is.
    settings = spec.model_dump(exclude={"shards", "out", "embedder", "workers", "device", "metrics"})
    inputs = shards.manifest.fingerprint, given and sha256(given)
    if previous and previous.manifest.fingerprint == fingerprint(inputs, settings):
        notice(f"Version {previous.version} was trained from these shards and settings; nothing to do.")
        return _summary(previous)

    people = shards.people()
    plan = _plan(spec, shards, people, given, inputs)
    with published("train", root, spec.metrics) as registry, Bars() as bars:
        monitor = Monitor(bars, registry)
        outcome = launch(plan, monitor.record)
        monitor.record_norms(outcome.weight_norms)
        table = _people_table(plan.roster, people["name"], previous)
        return _summary(Model.commit(root, _manifest(plan, outcome, table, fingerprint(inputs, settings))))


def _given_weights(spec: TrainSpec) -> bytes | None:
    if spec.embedder:
        return read_model_file(spec.embedder, "--embedder")
    start = spec.phase_one.initial_weights
    return read_model_file(start, "--set phase_one.initial_weights=FILE") if start else None


def _plan(spec: TrainSpec, shards: Shards, people: pa.Table, given: bytes | None, inputs: Any) -> Plan:
    root, roster = Location.of(spec.out), Roster.draw_up(people["photos"].to_numpy(), spec)
    phase_one = spec.model_dump(include={"seed", "base_photos", "network", "phase_one"})
    record = root / f"backbones/{fingerprint(inputs, phase_one, roster.trained)}.json"
    embedder: OnnxFile | Backbone | None = None
    if spec.embedder and given is not None:
        embedder = _import_embedder(spec, given, shards)
    elif record.exists():
        notice("Phase one has been run with these shards and settings; its backbone is used again.")
        embedder = TrainedBackbone.load(record).backbone
    return Plan(
        spec=spec,
        root=root,
        folder=f"versions/{secrets.token_hex(8)}",
        roster=roster,
        reference_keys=people["reference"].to_numpy()[roster.labels],
        all_photos=Stream.over(shards, roster.rows_by_label(roster.classes, strangers=True), spec.seed),
        base_photos=None
        if embedder
        else Stream.over(shards, roster.rows_by_label(roster.trained, strangers=False), spec.seed),
        backbone_record=record,
        initial_weights=None if embedder else given,
        embedder=embedder,
    )


def _import_embedder(spec: TrainSpec, data: bytes, shards: Shards) -> OnnxFile:
    embedder = OnnxEmbedder(data, str(spec.embedder), spec.embedder_pixels)
    if embedder.crop_size not in (None, shards.manifest.crop_size):
        raise OneShotError(
            f"{spec.embedder}: takes {embedder.crop_size}-pixel crops, but those in {shards.root} have "
            f"{shards.manifest.crop_size}; ingest with --size {embedder.crop_size}"
        )
    return OnnxFile(file=StoredFile.write_once(Location.of(spec.out), ".onnx", data), pixels=embedder.pixels)


def _people_table(roster: Roster, names_by_label: pa.ChunkedArray, previous: Model | None) -> pa.Table:
    """A person keeps the id that the last version gave their name. A new id says nothing of the name."""
    names = names_by_label.take(roster.labels)
    ids = pa.array([secrets.token_hex(8) for _ in range(roster.classes)])
    if previous:
        known = previous.people(["person_id", "name"])
        ids = pc.coalesce(known["person_id"].take(pc.index_in(names, known["name"])), ids)
    return pa.table([ids, names, roster.photos, np.arange(roster.classes) >= roster.base], schema=PEOPLE)


def _manifest(plan: Plan, outcome: Outcome, people: pa.Table, inputs: str) -> ModelManifest:
    shards, roster = plan.all_photos.shards, plan.roster
    detector = shards.manifest.detector
    return ModelManifest(
        id=plan.folder.rpartition("/")[2],
        fingerprint=inputs,
        crop_size=shards.manifest.crop_size,
        detector=StoredFile.write_once(plan.root, ".onnx", detector.read(shards.root)) if detector else None,
        embedder=outcome.embedder,
        dims=outcome.dims,
        people=write_table(plan.root, f"{plan.folder}/people.parquet", people),
        references=outcome.references,
        chunks=outcome.chunks,
        tuple_positions=outcome.tuple_positions,
        threshold=outcome.threshold,
        shards=shards.root.url,
        shards_fingerprint=shards.manifest.fingerprint,
        spec=plan.spec.model_dump(),
        summary={
            "people": roster.classes,
            "base": roster.base,
            "low_shot": roster.classes - roster.base,
            "weight_norms": outcome.weight_norms,
            "phase_one": None if plan.spec.embedder else TrainedBackbone.load(plan.backbone_record).summary,
        },
    )


def _summary(model: Model) -> dict[str, Any]:
    threshold = model.manifest.threshold
    if threshold.value is None:
        notice(f"warning: this model names nobody: {threshold.basis}")
    return {
        "version": model.version,
        **model.manifest.summary,
        "threshold": threshold.value,
        "threshold_basis": threshold.basis,
        "out": model.root.url,
    }
