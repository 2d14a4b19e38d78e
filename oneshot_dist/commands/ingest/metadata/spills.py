"""Holds the labelled faces of an archive between the two passes, and turns them into shards."""

import pyarrow as pa

from oneshot_dist.commands.ingest.folder import Written, task_record
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import Record, StoredFile
from oneshot_dist.formats.shards.shard_set import ShardWriter
from oneshot_dist.formats.tables import read_table

# There is a row for each label, and one with no name for a file that could not be read.
FACES = pa.schema(
    {
        **dict.fromkeys(("path", "name", "status", "detail"), pa.string()),
        "jpeg": pa.binary(),
        "feature": pa.binary(),  # float32
    }
)
_DISAGREES = "this face does not look like most of the others that have the name"


class Cropped(Record):
    """Records what one finished task of the first pass found."""

    FORMAT = "oneshot-ingest-faces"

    faces: StoredFile | None  # None if its photos name nobody


class SpillSharder:
    def __init__(self, resources: WorkerResources, root: Location, spills: list[StoredFile]) -> None:
        self._root, self._spills = root, spills

    def __call__(self, work: pa.Table) -> pa.Table:
        """Writes a shard for each row of `work`, which gives the keys and labels of one spill's faces."""
        for task in work.to_pylist():
            writer, faces = ShardWriter(), read_table(self._root, self._spills[task["number"]]).to_pylist()
            for face, key, label, is_left_out in zip(
                faces, task["keys"], task["labels"], task["is_left_out"], strict=True
            ):
                if is_left_out:
                    writer.skip(key, label, face["path"], "disagrees", _DISAGREES)
                elif face["status"] != "ok":
                    writer.skip(key, label, face["path"], face["status"], face["detail"])
                else:
                    writer.add(key, label, face["path"], face["jpeg"])
            written = Written(shards=[writer.finish(self._root, f"{task['number']:06d}")])
            task_record(self._root, "index", task["number"]).write(written.to_bytes())
        return work.select(["number"])
