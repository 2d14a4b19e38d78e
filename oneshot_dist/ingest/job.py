"""`oneshot ingest`: labelled photos to shards."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.ingest.census import SKIPPED, Census, take_census
from oneshot_dist.ingest.sources import Listing, list_source
from oneshot_dist.progress import Bars, notice
from oneshot_dist.runtime import map_tables
from oneshot_dist.spec import IngestSpec
from oneshot_dist.storage import Location
from oneshot_dist.store.records import Record, StoredFile, fingerprint, sha256
from oneshot_dist.store.shards import MANIFEST, STRANGER, Shard, ShardsManifest, shard_record
from oneshot_dist.store.spreadsheet import write_csv
from oneshot_dist.store.tables import write_table
from oneshot_dist.vision.finder import read_detector

_SHARD_PHOTOS = range(64, 4097)
_SHARDS_WANTED = 64  # so that a small set still keeps many cores busy
_PLAN = "plan.json"


class Plan(Record):
    """Written first: what this folder's shards are being made from."""

    FORMAT = "oneshot-ingest-plan"

    fingerprint: str


def run(spec: IngestSpec) -> dict[str, Any]:
    source, root = Location.of(spec.source), Location.of(spec.out)
    if root.is_within(source):
        raise OneShotError(f"{root}: the shards cannot lie inside the source folder")
    listing = list_source(source)
    detector = read_detector(spec.detector)
    names, photos = _number(listing)
    inputs = fingerprint(
        sorted(listing.photos), names.to_pylist(), detector and sha256(detector), spec.face, spec.size
    )
    _claim(root, inputs)

    work = _deal_into_shards(photos)
    done = {file.url for file in (root / "index").files()}
    pending = work.filter([shard_record(root, number).url not in done for number in range(len(work))])
    with Bars() as bars:
        finished = len(work) - len(pending)
        bars.show("Writing shards", finished, len(work))
        for written in map_tables(
            "oneshot_dist.ingest.cropper:Cropper", (root, spec, detector), pending, "cpu", 1
        ):
            finished += len(written)
            bars.show("Writing shards", finished, len(work))

    shards = [Shard.load(shard_record(root, number)) for number in range(len(work))]
    census = take_census(root, shards, names)
    if not any(shard.images for shard in shards):
        raise _give_up(root, source, shards, census)
    write_csv(root / "skipped.csv", SKIPPED.names, [census.skipped_photos, census.skipped_people])
    manifest = ShardsManifest(
        fingerprint=inputs,
        crop_size=spec.size,
        detector=StoredFile.write_once(root, ".onnx", detector) if detector else None,
        people=write_table(root, "people.parquet", census.people),
        shards=shards,
        images=sum(shard.images for shard in shards),
        skipped=len(census.skipped_photos),
    )
    (root / MANIFEST).write(manifest.to_bytes())
    return _summary(root, manifest, census)


def _number(listing: Listing) -> tuple[pa.Array, pa.Table]:
    """Labels follow the order of the names, and keys that of the paths."""
    names = sorted(listing.names)
    labels = {name: label for label, name in enumerate(names)} | {"": STRANGER}
    rows = [
        {"key": key, "label": labels[name], "path": entry.url, "size": entry.size}
        for key, (entry, name) in enumerate(sorted(listing.photos))
    ]
    return pa.array(names, pa.string()), pa.Table.from_pylist(rows)


def _claim(root: Location, inputs: str) -> None:
    if not (root / _PLAN).exists():
        if root.is_file() or any(not Location(file.url).name.startswith(".") for file in root.files()):
            raise OneShotError(f"{root}: already holds other files; give --out a new or empty folder")
        with contextlib.suppress(FileExistsError):
            (root / _PLAN).create(Plan(fingerprint=inputs).to_bytes())
    if Plan.load(root / _PLAN).fingerprint != inputs:
        raise OneShotError(f"{root}: holds shards of other photos or settings; delete it or change --out")


def _deal_into_shards(photos: pa.Table) -> pa.Table:
    """Shuffled across people, so that any run of samples makes a fair batch."""
    size = int(np.clip(len(photos) // _SHARDS_WANTED, _SHARD_PHOTOS[0], _SHARD_PHOTOS[-1]))
    # RandomState's streams never change, so a run resumed under a newer NumPy deals alike.
    shuffled = photos.take(np.random.RandomState(0).permutation(len(photos))).to_struct_array()
    shards = [shuffled[start : start + size].combine_chunks() for start in range(0, len(photos), size)]
    lists = pa.chunked_array([pa.ListArray.from_arrays([0, len(shard)], shard) for shard in shards])
    return pa.table({"number": np.arange(len(shards)), "photos": lists})


def _give_up(root: Location, source: Location, shards: list[Shard], census: Census) -> OneShotError:
    """Clears the empty shards away, so that the corrected command can use the same folder."""
    for number, shard in enumerate(shards):
        for file in (shard_record(root, number), root / shard.tar.path, root / shard.index.path):
            file.delete()
    (root / _PLAN).delete()
    first = census.skipped_photos.slice(0, 1).to_pylist()[0]
    hint = " If the images are already face crops, use --detector none." * (first["reason"] == "no_faces")
    return OneShotError(
        f"{source}: no photo can be used. For example, {first['path']}: {first['detail']}.{hint}"
    )


def _summary(root: Location, manifest: ShardsManifest, census: Census) -> dict[str, Any]:
    if manifest.skipped or len(census.skipped_people):
        notice(f"What was skipped is listed, with reasons, in {root / 'skipped.csv'}")
    reasons = pc.value_counts(census.skipped_photos["reason"]).to_pylist()
    return {
        "images": manifest.images,
        "people": len(census.people) - len(census.skipped_people),
        "strangers": manifest.images - int(census.people["photos"].to_numpy().sum()),
        "skipped": manifest.skipped,
        "skipped_reasons": {each["values"]: each["counts"] for each in reasons},
        "skipped_people": len(census.skipped_people),
        "out": root.url,
    }
