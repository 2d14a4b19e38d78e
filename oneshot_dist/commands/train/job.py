"""Runs `oneshot train`, which plans a training, launches the workers and commits a new model version."""

from typing import Any

import pyarrow as pa

from oneshot_dist.commands.train.distributed.launch import launch
from oneshot_dist.commands.train.distributed.monitor import monitored
from oneshot_dist.commands.train.manual_edits import people_table, reapply_manual_edits
from oneshot_dist.commands.train.plan import Outcome, Plan, TrainedBackbone
from oneshot_dist.commands.train.planning import Inputs, make_plan
from oneshot_dist.commands.train.stored_settings import naming_goal
from oneshot_dist.errors import OneShotError
from oneshot_dist.formats.checkpoints import clear_checkpoints
from oneshot_dist.formats.lease import claimed
from oneshot_dist.formats.model.threshold import NamingGoal
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.version import Model, ModelManifest, changing, write_people
from oneshot_dist.formats.records import StoredFile, fingerprint
from oneshot_dist.formats.shards.erase import apply_tombstones
from oneshot_dist.messages import notice
from oneshot_dist.recognize.calibration.threshold import fit_threshold
from oneshot_dist.spec.train import TrainSpec


def run(spec: TrainSpec) -> dict[str, Any]:
    """Trains a new version, unless the last has the same shards and settings, and returns its summary."""
    inputs = Inputs(spec)
    # Two trainings at once would delete each other's half-written checkpoints.
    with claimed(inputs.root / "training", f"{inputs.root}: another training is writing here"):
        return _train(spec, inputs)


def _train(spec: TrainSpec, inputs: Inputs) -> dict[str, Any]:
    if previous := Model.latest(inputs.root):
        previous.record_use("shards", inputs.shards.root)
        apply_tombstones(previous, inputs.shards)
    identity = fingerprint(inputs.identity("model"))
    if previous and previous.manifest.fingerprint == identity:
        notice(f"Version {previous.version} was trained from these shards and settings; nothing to do.")
        return _summary(previous)

    people = inputs.shards.people()
    plan = make_plan(inputs, people)
    with monitored(plan.root, spec.metrics, identity[:8]) as monitor:
        try:
            outcome = launch(plan, monitor.record)
        except BaseException as error:
            (plan.root / plan.folder).delete_folder()  # No crops may be left outside a version.
            if isinstance(error, Exception):  # The cause may be an erase, which deletes the workers' files.
                _require_no_erase_since(inputs, plan)
            raise
        monitor.record_norms(outcome.weight_norms)

        def version_after(latest: Model | None) -> ModelManifest:
            _require_no_erase_since(inputs, plan)
            table = people_table(plan.class_layout, people["name"], latest)
            manifest = _manifest(plan, outcome, table, identity, inputs, _goal(spec, latest))
            fresh = Model(plan.root, 0, manifest)
            if latest:
                fresh = _with_earlier_views(reapply_manual_edits(fresh, latest, inputs.shards), latest)
            return fresh.manifest

        with changing(plan.root) as claim:
            model = Model.commit_claimed(plan.root, version_after, claim)
    model.record_use("shards", inputs.shards.root)
    clear_checkpoints(plan.root)
    return _summary(model)


def _with_earlier_views(fresh: Model, previous: Model) -> Model:
    """Keeps what was learnt from archives, which is only vectors and so means nothing to another embedder."""
    if not previous.manifest.learnt:
        return fresh
    if fresh.manifest.embedder_id != previous.manifest.embedder_id:
        notice("The embedder has changed, so the views from archives are left out. Run tag, and then learn.")
        return fresh
    from oneshot_dist.recognize.enrolment.learnt_views import with_views  # This loads torch.

    return with_views(fresh, previous.views(), "train")


def _require_no_erase_since(inputs: Inputs, plan: Plan) -> None:
    """Discards the work and raises if an erase has run meanwhile. Even a repeated erase deletes its files."""
    if Tombstones.read(plan.root).all != inputs.tombstones.all:
        (plan.root / plan.folder).delete_folder()
        clear_checkpoints(plan.root)
        raise OneShotError(f"{plan.root}: someone was erased during this training; run it again")


def _goal(spec: TrainSpec, previous: Model | None) -> NamingGoal:
    """Returns the naming goal. One set by `calibrate` is kept unless the threshold's settings changed."""
    goal = naming_goal(spec.threshold)
    if not previous or previous.manifest.spec["threshold"] != spec.threshold.model_dump():
        return goal
    calibrated = previous.manifest.threshold
    if calibrated.evidence.from_sample or calibrated.goal != goal:
        notice(
            "The last version was calibrated. Its goal is kept, but not its sample; calibrate this one too."
        )
    return calibrated.goal.model_copy(update={"value": goal.value})


def _manifest(
    plan: Plan, outcome: Outcome, people: pa.Table, identity: str, inputs: Inputs, goal: NamingGoal
) -> ModelManifest:
    shards, class_layout = plan.all_photos.shards, plan.class_layout
    detector = shards.read_detector()
    backbone = TrainedBackbone.load(plan.backbone_record) if plan.backbone_record.is_file() else None
    return ModelManifest(
        id=plan.folder.rpartition("/")[2],
        gallery=plan.folder.rpartition("/")[2],
        change="train",
        made=0,
        erased=sorted(inputs.tombstones.ids),
        fingerprint=identity,
        crop_size=shards.manifest.crop_size,
        detector=StoredFile.write_once(plan.root, ".onnx", detector) if detector else None,
        embedder=outcome.embedder,
        dims=plan.dims,
        people=write_people(plan.root, plan.folder, people),
        references=outcome.references,
        chunks=outcome.chunks,
        scoring=outcome.scoring,
        threshold=fit_threshold(outcome.evidence, goal, class_layout.classes),
        shards=shards.root.url,
        shards_fingerprint=shards.manifest.fingerprint,
        spec=plan.spec.model_dump(),
        summary={
            "people": class_layout.classes,
            "base": class_layout.base,
            "low_shot": class_layout.classes - class_layout.base,
            "weight_norms": outcome.weight_norms,
            "phase_one": backbone and backbone.summary,
            "verification": outcome.verification,
        },
    )


def _summary(model: Model) -> dict[str, Any]:
    threshold = model.manifest.threshold
    if threshold.value is None:
        notice(f"warning: this model names nobody: {threshold.basis}")
    return {
        "version": model.version,
        **model.manifest.summary,
        "people": int(model.is_active.sum()),
        **threshold.summary(),
        "out": model.root.url,
    }
