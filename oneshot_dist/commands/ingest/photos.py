"""Ingests a list of photos."""

import numpy as np
import pyarrow as pa

from oneshot_dist.commands.ingest.folder import SHARD_PHOTOS, IngestFolder
from oneshot_dist.files.labelled_photos import Listing
from oneshot_dist.formats.shards.shard_set import STRANGER, Shard
from oneshot_dist.spec.ingest import IngestSpec

_WORKER = "oneshot_dist.commands.ingest.cropper:Cropper"
_SHARDS_WANTED = 64  # so that a small set still keeps many cores busy


def shard_photos(
    listing: Listing, folder: IngestFolder, spec: IngestSpec, detector: bytes | None
) -> tuple[pa.Array, list[Shard]]:
    """Returns the people's names, in the order of their labels, and the shards."""
    labels = {name: label for label, name in enumerate(listing.names)} | {"": STRANGER}
    rows = [
        {"key": key, "label": labels[name], "path": entry.url, "size": entry.size}
        for key, (entry, name) in enumerate(listing.photos)
    ]
    tasks = split_into_shards(pa.Table.from_pylist(rows))
    shards = folder.write_shards(_WORKER, (folder.root, spec, detector), tasks)
    return pa.array(listing.names, pa.string()), shards


def split_into_shards(photos: pa.Table) -> pa.Table:
    """Returns a row for each shard. Photos are shuffled, so that any run of samples makes a fair batch."""
    size = int(np.clip(len(photos) // _SHARDS_WANTED, SHARD_PHOTOS[0], SHARD_PHOTOS[-1]))
    # RandomState's streams never change, so a run resumed under a newer NumPy makes the same shards.
    shuffled = photos.take(np.random.RandomState(0).permutation(len(photos))).to_struct_array()
    shards = [shuffled[start : start + size].combine_chunks() for start in range(0, len(photos), size)]
    rows = [pa.ListArray.from_arrays([0, len(shard)], shard) for shard in shards]
    return pa.table({"photos": pa.chunked_array(rows)})
