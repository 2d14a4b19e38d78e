"""Removes a person's crops, name and paths from shards. Their label stays, unused."""

import errno
import re
import secrets
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.files.spreadsheet import write_csv
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.lease import claimed_in_turn
from oneshot_dist.formats.model.relocation import is_same_place
from oneshot_dist.formats.model.tombstones import Tombstones, caseless_name
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.records import fingerprint
from oneshot_dist.formats.shards.shard_set import MANIFEST, Shard, Shards, ShardsManifest, ShardWriter
from oneshot_dist.formats.shards.stats import SKIPPED, count_shards
from oneshot_dist.formats.tables import read_table, write_table
from oneshot_dist.messages import notice

_OUR_FILE = re.compile(
    r"shard-[\w-]+\.tar|index/[\w-]+\.(parquet|json)|people(-\w+)?\.parquet|(index/)?\.\w+\.partial"
)


def count_photos(root: Location, tombstones: Tombstones) -> int:
    """Returns the number of crops in the shards that belong to the tombstones' people."""
    people = Shards.open(root).people()
    return int(people["photos"].to_numpy()[_erased_labels(people, tombstones)].sum())


def apply_tombstones(model: Model, shards: Shards) -> None:
    """Removes anyone erased from the model from shards that are about to be used with it.

    The erase may not have reached these shards, or they may have been ingested since. Shards that it was told
    to leave alone stay as they are.
    """

    def is_among(places: list[str]) -> bool:
        return any(is_same_place(shards.root, Location(place)) for place in places)

    applicable = [
        tombstone for tombstone in Tombstones.read(model.root).all if not is_among(tombstone.left_alone)
    ]
    if not applicable:
        return
    tombstones, people = Tombstones(model.root, applicable), shards.people()
    if not len(_erased_labels(people, tombstones)):
        return
    # An erased name may now mean an enrolled namesake, unless these shards date from before the erase.
    enrolled = {caseless_name(name) for name in model.active_people(["name"])["name"].to_pylist()}
    overdue = Tombstones(model.root, [tombstone for tombstone in applicable if is_among(tombstone.unreached)])
    try:
        removed = scrub_shards(shards, overdue) if overdue.all else 0
        removed += scrub_shards(shards, tombstones, spared_names=enrolled)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        notice(f"warning: {shards.root} holds photos of erased people, and is not writable ({error})")
        return
    if removed:
        notice(f"Removed {removed:,} photos of erased people from {shards.root}.")


def scrub_shards(shards: Shards, tombstones: Tombstones, spared_names: Collection[str] = ()) -> int:
    """Removes the tombstones' people, updates `shards.manifest`, and returns the number of crops removed.

    People whose caseless names are in `spared_names` stay.
    """
    root = shards.root
    # Shards can serve several models, so a claim on one model does not keep other erases out.
    with claimed_in_turn(root / ".erasing", f"{root}: another erase is rewriting these shards") as claim:
        before = Shards.open(root)
        manifest, people = before.manifest, before.people()
        if len(labels := _erased_labels(people, tombstones, spared_names)):
            manifest = _write_without(before, people, labels)
            claim.require_held()
            (root / MANIFEST).write(manifest.to_bytes())
        unused = _unused_files(Shards(root, manifest))
        claim.require_held()
        map_threaded(Location.delete, unused)
    for name, value in manifest:
        setattr(shards.manifest, name, value)
    return before.manifest.images - manifest.images


def _write_without(shards: Shards, people: pa.Table, labels: np.ndarray) -> ShardsManifest:
    """Writes new files that lack these labels, and returns the manifest that would make them count."""
    root, manifest, token = shards.root, shards.manifest, secrets.token_hex(4)

    def rewrite(number: int) -> Shard:
        return _without(root, labels, manifest.shards[number], f"{number:06d}-{token}")

    rewritten = map_threaded(rewrite, range(len(manifest.shards)), 8)
    names = pc.if_else(np.isin(np.arange(len(people)), labels), "", people["name"]).combine_chunks()
    stats = count_shards(root, rewritten, names)
    write_csv(root / "skipped.csv", SKIPPED.names, [stats.skipped_photos, stats.skipped_people])
    changes = {
        "fingerprint": fingerprint(manifest.fingerprint, labels.tolist()),
        "people": write_table(root, f"people-{token}.parquet", stats.people),
        "shards": rewritten,
        "images": sum(shard.images for shard in rewritten),
        "skipped": len(stats.skipped_photos),
    }
    return manifest.model_copy(update=changes)


def _unused_files(shards: Shards) -> list[Location]:
    root, manifest = shards.root, shards.manifest
    in_use = {file.path for shard in manifest.shards for file in (shard.tar, shard.index)}
    stored = {file.url.removeprefix(f"{root}/") for file in root.files()}
    return [root / path for path in filter(_OUR_FILE.fullmatch, stored - in_use - {manifest.people.path})]


def _erased_labels(
    people: pa.Table, tombstones: Tombstones, spared_names: Collection[str] = ()
) -> np.ndarray:
    names = people["name"].to_pylist()
    matches = zip(names, tombstones.of_names(names), strict=True)
    return np.flatnonzero(
        [bool(found) and caseless_name(name) not in spared_names for name, found in matches]
    )


def _without(root: Location, labels: np.ndarray, shard: Shard, name: str) -> Shard:
    """Rewrites a shard under a new name without these labels. A shard that has none of them is kept."""
    index = read_table(root, shard.index)
    if len(others := index.filter(~pc.field("label").isin(labels))) == len(index):
        return shard
    writer, tar = ShardWriter(), shard.tar.read(root)
    for row in others.to_pylist():
        if row["status"] == "ok":
            crop = tar[row["offset"] : row["offset"] + row["size"]]
            writer.add(row["key"], row["label"], row["path"], crop)
        else:
            writer.skip(row["key"], row["label"], row["path"], row["status"], row["detail"])
    return writer.finish(root, name)
