"""Turns a spec into a plan, refusing what cannot work before any worker starts."""

import secrets
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from oneshot_dist.commands.train.class_layout import ClassLayout
from oneshot_dist.commands.train.data.stream import Stream
from oneshot_dist.commands.train.data.trial_faces import trial_faces
from oneshot_dist.commands.train.plan import Plan
from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.faces.onnx.embedder import OnnxEmbedder, pixel_embedder
from oneshot_dist.faces.onnx.pixel_formats import conventional_range
from oneshot_dist.faces.onnx.pixel_trial import choose_pixel_format
from oneshot_dist.faces.pairs import Pairs, read_pairs
from oneshot_dist.files.hub import read_model_file
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.checkpoints import PHASES, Checkpoints
from oneshot_dist.formats.model.embedders import OnnxFile
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.records import StoredFile, fingerprint, sha256
from oneshot_dist.formats.shards.shard_set import Shards
from oneshot_dist.messages import notice
from oneshot_dist.ntuple.rule import Rule
from oneshot_dist.spec.train import TrainSpec


class ImportedEmbedder(NamedTuple):
    """What was found out about an ONNX embedder that takes the place of phase one."""

    pixels: str
    is_conventional: bool  # Whether `pixels` is what the graph's first nodes suggest.
    dims: int


class Inputs:
    """Holds what a training starts from, and says what each of its results depends on."""

    def __init__(self, spec: TrainSpec) -> None:
        self.spec, self.root, self.shards = spec, Location.of(spec.out), Shards.open(Location.of(spec.shards))
        self.tombstones, self.given_weights = Tombstones.read(self.root), None
        self.tombstones.require_finished()
        if spec.embedder == "pixels":
            self.given_weights = pixel_embedder(self.shards.manifest.crop_size)
        elif spec.embedder:
            self.given_weights = read_model_file(spec.embedder, "--embedder")
        elif start := spec.phase_one.initial_weights:
            self.given_weights = read_model_file(start, "--set phase_one.initial_weights=FILE")

    @cached_property
    def imported(self) -> ImportedEmbedder:
        """Checks the embedder that the spec names against the shards, and settles its pixel format."""
        spec, size = self.spec, self.shards.manifest.crop_size
        embedder = OnnxEmbedder(
            self.given_weights or b"", str(spec.embedder), spec.embedder_pixels, local_cores()
        )
        if embedder.crop_size not in (None, size):
            raise OneShotError(
                f"{spec.embedder}: takes {embedder.crop_size}-pixel crops, but those in "
                f"{self.shards.root} have {size}; ingest with --size {embedder.crop_size}"
            )
        if spec.embedder != "pixels":
            embedder.pixels = choose_pixel_format(embedder, lambda: trial_faces(self.shards))
        return ImportedEmbedder(
            pixels=embedder.pixels,
            is_conventional=embedder.pixels == conventional_range(embedder.model),
            dims=embedder(np.zeros((1, size, size, 3), np.uint8)).shape[1],
        )

    def identity(self, result: str) -> dict[str, Any]:
        """Returns everything that `result` depends on, where `result` is a phase's name or "model".

        Checkpoints and results are reused only if this matches. It leaves out where the training runs, on how
        many workers, and with which memory savings.
        """
        spec = self.spec
        execution_settings = {"initial_weights", "zero_stage", "compile", "accumulation", "bf16_momentum"}
        identity = {
            "people and photos": self.shards.manifest.fingerprint,
            "erased people": sorted(self.tombstones.ids),
            "starting weights": self.given_weights and sha256(self.given_weights),
            "threshold.hold_out": spec.threshold.hold_out,
            **spec.model_dump(include={"seed", "base_photos", "embedder_pixels"}),
        }
        # In stored identities "auto" stands for the conventional format. Any other choice gives other
        # features, so it must not match a checkpoint or a version that was made with the conventional one.
        if spec.embedder and not self.imported.is_conventional:
            identity["embedder_pixels"] = self.imported.pixels
        sections = ["network", "phase_one", "phase_two", "classifier", "ntuple", "threshold", "verification"]
        for section in sections[: len(sections) if result == "model" else sections.index(result) + 1]:
            values = getattr(spec, section).model_dump(exclude=execution_settings)
            identity |= {f"{section}.{name}": value for name, value in values.items()}
        return identity


def make_plan(inputs: Inputs, people: pa.Table) -> Plan:
    """Lays out the classes, checks that any checkpoints can be resumed, and builds the sample streams."""
    spec, shards = inputs.spec, inputs.shards
    photos = people["photos"].to_numpy()
    if inputs.tombstones.all:
        tombstones = inputs.tombstones.of_names(people["name"].to_pylist())
        is_erased = np.array([tombstone is not None for tombstone in tombstones])
        if is_erased.any():
            notice(f"warning: {shards.root} holds {is_erased.sum()} erased people, who are left out")
        photos = np.where(is_erased, 0, photos)
    class_layout = ClassLayout.from_photo_counts(photos, spec)
    tuples = spec.ntuple
    Rule.of(tuples).require_room(class_layout.classes, tuples.tuples, tuples.tuple_size, tuples.table_gib)
    checkpoints = {phase: Checkpoints(inputs.root, phase, inputs.identity(phase)) for phase in PHASES}
    for store in checkpoints.values():
        _check_resumable(store, spec.checkpoint.discard)
    imported, dims = _import_embedder(inputs) if spec.embedder else (None, spec.network.dims)
    record = inputs.root / f"backbones/{fingerprint(inputs.identity('phase_one'))}.json"
    runs_phase_one = not imported and not record.is_file()
    if not imported and not runs_phase_one:
        notice("Phase one has been run with these shards and settings; its backbone is used again.")

    def stream(classes: np.ndarray, strangers: bool = False, repeats: np.ndarray | None = None) -> Stream:
        return Stream.over(shards, class_layout.rows_by_label(classes, strangers), spec.seed, repeats)

    everyone = np.arange(class_layout.classes)
    all_photos = stream(everyone, strangers=True)
    base_photos = oversampled_photos = None
    if runs_phase_one and not spec.phase_one.skip:
        base_photos = stream(everyone[: class_layout.trained])
    if spec.phase_two.update_features:
        repeats = class_layout.repeats(spec.phase_two.oversample)
        oversampled_photos = stream(np.setdiff1d(everyone, class_layout.unseen), repeats=repeats)
    return Plan(
        spec=spec,
        root=inputs.root,
        folder=f"versions/{secrets.token_hex(8)}",
        class_layout=class_layout,
        crop_size=shards.manifest.crop_size,
        dims=dims,
        reference_keys=people["reference"].to_numpy()[class_layout.labels],
        all_photos=all_photos,
        base_photos=base_photos,
        oversampled_photos=oversampled_photos,
        checkpoints=checkpoints,
        backbone_record=record,
        initial_weights=inputs.given_weights if runs_phase_one else None,
        imported=imported,
        pairs=_read_pairs(inputs),
    )


def _read_pairs(inputs: Inputs) -> Pairs | None:
    settings, shards = inputs.spec.verification, inputs.shards
    if not settings.pairs:
        return None
    return read_pairs(settings.pairs, settings.photos, shards.manifest.crop_size, shards.read_detector)


def _check_resumable(store: Checkpoints, discard: bool) -> None:
    try:
        _, checkpoint = store.latest()
    except OneShotError:
        if not discard:
            raise
        store.clear()
        return
    if checkpoint:
        notice(f"Resuming {store.root.name.replace('_', ' ')} from step {checkpoint.step:,}.")


def _import_embedder(inputs: Inputs) -> tuple[OnnxFile, int]:
    file = StoredFile.write_once(inputs.root, ".onnx", inputs.given_weights or b"")
    stored = OnnxFile(file=file, pixels=inputs.imported.pixels, crop_size=inputs.shards.manifest.crop_size)
    return stored, inputs.imported.dims
