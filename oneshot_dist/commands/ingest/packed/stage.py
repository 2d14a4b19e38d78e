"""Ingests a packed set. The driver holds each person's label, and nothing for each image."""

import numpy as np
import pyarrow as pa

from oneshot_dist.commands.ingest.folder import SPILLS, IngestFolder
from oneshot_dist.commands.ingest.packed.pieces import PIECE_BYTES, cut_into_pieces, is_recordio
from oneshot_dist.commands.ingest.packed.recordio import count_listed
from oneshot_dist.commands.ingest.packed.shuffle import Spilled
from oneshot_dist.errors import BadSourceError
from oneshot_dist.files.storage import FileEntry, Location
from oneshot_dist.formats.shards.shard_set import STRANGER, Shard
from oneshot_dist.formats.tables import read_table, write_table

_WORKERS = "oneshot_dist.commands.ingest.packed.shuffle"
_LEAST_GROUP_BYTES = 4 << 20
_GROUPS_WANTED = 64  # so that a small set still keeps many cores busy


def shard_packed(
    files: list[FileEntry], folder: IngestFolder, crop_size: int
) -> tuple[pa.Array, list[Shard]]:
    """Returns the people's names, which are their labels in the source, and the shards."""
    root, size = folder.root, sum(file.size for file in files)
    groups = -(-size // int(np.clip(size // _GROUPS_WANTED, _LEAST_GROUP_BYTES, 2 * PIECE_BYTES)))
    pieces = pa.Table.from_pylist([piece._asdict() for piece in cut_into_pieces(files)])
    spilled = folder.run_tasks("Reading", f"{_WORKERS}:Spiller", (root, groups), pieces, SPILLS, Spilled)
    _check_against_index(files, sum(spill.records for spill in spilled))

    labels = np.zeros(0, np.int64)
    for start in range(0, len(spilled), 32):
        found = (read_table(root, spill.labels)["label"].to_numpy() for spill in spilled[start : start + 32])
        labels = np.unique(np.concatenate([labels, *found]))
    people = pa.table({"label": labels[labels != STRANGER]})
    spills = [file for spill in spilled for file in spill.files]
    arguments = root, spills, write_table(root, f"{SPILLS}/labels.parquet", people), crop_size
    shards = folder.write_shards(f"{_WORKERS}:Gatherer", arguments, pa.table({"group": np.arange(groups)}))
    return people["label"].combine_chunks().cast(pa.string()), shards


def _check_against_index(files: list[FileEntry], records: int) -> None:
    """Compares the count of records with the .idx file's. Nothing else shows a cut between two records."""
    indexes = [Location(file.url[:-4] + ".idx") for file in files if is_recordio(Location(file.url))]
    if not indexes or not all(index.is_file() for index in indexes):
        return
    if (listed := sum(map(count_listed, indexes))) != records:
        raise BadSourceError(
            f"{files[0].url}: has {records:,} records, but {indexes[0].name} lists {listed:,}; "
            "one is cut short"
        )
