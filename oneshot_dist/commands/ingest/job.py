"""Runs `oneshot ingest`, which makes shards from labelled photos, an archive's metadata or a packed set."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.ingest.folder import SPILLS, IngestFolder
from oneshot_dist.commands.ingest.metadata.stage import list_archive, read_embedder, shard_archive
from oneshot_dist.commands.ingest.packed.pieces import find_packed
from oneshot_dist.commands.ingest.packed.stage import shard_packed
from oneshot_dist.commands.ingest.photos import shard_photos
from oneshot_dist.errors import BadSourceError, OneShotError
from oneshot_dist.faces.finder import read_detector
from oneshot_dist.files.labelled_photos import list_source
from oneshot_dist.files.spreadsheet import write_csv
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import StoredFile, fingerprint, sha256
from oneshot_dist.formats.shards.shard_set import MANIFEST, Shard, Shards, ShardsManifest
from oneshot_dist.formats.shards.stats import SKIPPED, ShardStats, count_shards
from oneshot_dist.formats.tables import write_table
from oneshot_dist.messages import notice
from oneshot_dist.spec.ingest import IngestSpec

# A source this small is ingested in this process, since starting Ray would take longer than the work.
_FEW_PHOTOS, _FEW_BYTES = 2000, 16 << 20


def run(spec: IngestSpec) -> dict[str, Any]:
    """Makes the shards, or resumes making them, and returns the command's summary."""
    source, root = Location.of(spec.source), Location.of(spec.out)
    packed = [] if spec.labels == "metadata" else find_packed(source)
    if root == source or (root.is_within(source) and not packed):
        raise OneShotError(f"{root}: the shards cannot lie inside the source folder")
    if spec.labels == "metadata":
        return _ingest_archive(source, root, spec)
    if spec.embedder != IngestSpec.model_fields["embedder"].default:
        raise OneShotError("ingest uses an embedder only to check names from --labels metadata")
    listing = None if packed else list_source(source)
    # Packed crops are never searched for faces; a detector given with them is kept for tagging.
    detector = read_detector(spec.detector or ("none" if packed else "yunet"))
    inputs = fingerprint(packed or listing, detector and sha256(detector), spec.face, spec.size)
    is_small = (
        len(listing.photos) <= _FEW_PHOTOS if listing else sum(file.size for file in packed) <= _FEW_BYTES
    )
    folder = IngestFolder(root, inputs, is_small)

    def write_shards() -> tuple[pa.Array, list[Shard]]:
        if listing:
            return shard_photos(listing, folder, spec, detector)
        return shard_packed(packed, folder, spec.size)

    return _complete(folder, write_shards, spec, inputs, detector)


def _ingest_archive(source: Location, root: Location, spec: IngestSpec) -> dict[str, Any]:
    photos = list_archive(source)
    detector, embedder = read_detector(spec.detector or "yunet"), read_embedder(spec.embedder)
    models = [file and sha256(file) for file in (detector, embedder)]
    inputs = fingerprint(spec.labels, photos.to_pydict(), models, spec.size)
    folder = IngestFolder(root, inputs, len(photos) <= _FEW_PHOTOS)
    return _complete(
        folder, lambda: shard_archive(photos, folder, spec, detector, embedder), spec, inputs, detector
    )


def _complete(
    folder: IngestFolder,
    write_shards: Callable[[], tuple[pa.Array, list[Shard]]],
    spec: IngestSpec,
    inputs: str,
    detector: bytes | None,
) -> dict[str, Any]:
    """Writes the shards unless they are finished already. `write_shards` returns the people's names too."""
    source, root, stats = Location.of(spec.source), folder.root, None
    if not (root / MANIFEST).is_file():
        with folder.working():
            names, shards = write_shards()
            stats = count_shards(root, shards, names)
            if not any(shard.images for shard in shards):
                raise _nothing_usable(source, stats.skipped_photos)
            finish_shards(root, inputs, spec.size, detector, shards, stats)
    (root / SPILLS).delete_folder()
    finished = Shards.open(root)
    stats = stats or count_shards(root, finished.manifest.shards, finished.people()["name"].combine_chunks())
    return _summary(finished, stats)


def finish_shards(
    root: Location, inputs: str, size: int, detector: bytes | None, shards: list[Shard], stats: ShardStats
) -> None:
    """Writes the list of what was skipped, and then the manifest, which marks the shards as complete."""
    write_csv(root / "skipped.csv", SKIPPED.names, [stats.skipped_photos, stats.skipped_people])
    manifest = ShardsManifest(
        fingerprint=inputs,
        crop_size=size,
        detector=StoredFile.write_once(root, ".onnx", detector) if detector else None,
        people=write_table(root, "people.parquet", stats.people),
        shards=shards,
        images=sum(shard.images for shard in shards),
        skipped=len(stats.skipped_photos),
    )
    (root / MANIFEST).write(manifest.to_bytes())


def _nothing_usable(source: Location, skipped: pa.Table) -> BadSourceError:
    if not len(skipped):
        return BadSourceError(f"{source}: holds no images")
    first = skipped.slice(0, 1).to_pylist()[0]
    hint = " If the images are already face crops, use --detector none." * (first["reason"] == "no_faces")
    return BadSourceError(
        f"{source}: no photo can be used. For example, {first['path']}: {first['detail']}.{hint}"
    )


def _summary(shards: Shards, stats: ShardStats) -> dict[str, Any]:
    manifest = shards.manifest
    if manifest.skipped or len(stats.skipped_people):
        notice(f"What was skipped is listed, with reasons, in {shards.root / 'skipped.csv'}")
    reasons = pc.value_counts(stats.skipped_photos["reason"]).to_pylist()
    return {
        "images": manifest.images,
        "people": int(stats.people["photos"].to_numpy().astype(bool).sum()),
        "strangers": manifest.images - int(stats.people["photos"].to_numpy().sum()),
        "skipped": manifest.skipped,
        "skipped_reasons": {reason["values"]: reason["counts"] for reason in reasons},
        "skipped_people": len(stats.skipped_people),
        "out": shards.root.url,
    }
