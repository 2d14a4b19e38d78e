"""Counts what the finished shards hold: each person's photos, and all that was skipped."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.shards.shard_set import PEOPLE, STRANGER, Shard
from oneshot_dist.formats.tables import read_table

SKIPPED = pa.schema(dict.fromkeys(("path", "person", "reason", "detail"), pa.string()))


class ShardStats(NamedTuple):
    people: pa.Table
    skipped_photos: pa.Table
    skipped_people: pa.Table


def count_shards(root: Location, shards: list[Shard], names: pa.Array) -> ShardStats:
    no_key = np.iinfo(np.int64).max
    photos, skipped = np.zeros((2, len(names)), np.int32)
    references = np.full(len(names), no_key)
    reasons = [SKIPPED.empty_table()]
    for shard in shards:
        index = read_table(root, shard.index)
        labels, keys = index["label"].to_numpy(), index["key"].to_numpy()
        kept, known = pc.equal(index["status"], "ok").to_numpy(), labels != STRANGER
        np.add.at(photos, labels[kept & known], 1)
        np.add.at(skipped, labels[~kept & known], 1)
        np.minimum.at(references, labels[kept & known], keys[kept & known])
        if not kept.all():
            lost = index.filter(~kept)
            persons = names.take(pa.array(labels[~kept], mask=~known[~kept]))
            reasons.append(pa.table([lost["path"], persons, lost["status"], lost["detail"]], schema=SKIPPED))
    left_out = [
        {"person": name, "reason": "no_photos", "detail": "this person has no usable photo"}
        for name in names.filter(photos == 0).to_pylist()
        if name  # An erased person has an empty name.
    ]
    return ShardStats(
        pa.table([names, photos, skipped, np.where(photos > 0, references, -1)], schema=PEOPLE),
        pa.concat_tables(reasons).sort_by("path"),
        pa.Table.from_pylist(left_out, SKIPPED),
    )
