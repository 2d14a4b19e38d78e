"""Plans a run, by finding which files are new, changed or gone."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.retraction import Retractions
from oneshot_dist.commands.tag.spill import Spill
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.spec.tag import TagSpec

FILES_A_BUCKET = 250_000


@dataclass
class TagPlan:
    """What a run has to do. The lists of files to score are on disk, in one file for each bucket."""

    folder: Path
    listed: int = 0
    pending: int = 0
    kept: int = 0  # unlisted files that keep their tags, because their folder is out of reach
    gone: list[pa.Array] = field(default_factory=list)
    galleries: list[set[str]] = field(default_factory=list)  # the galleries of each bucket's matches

    def files(self, bucket: int) -> pa.Table:
        """Returns a bucket's files to score: `path`, `size`, `stamp`, and `known` if it has stored rows."""
        return pa.ipc.open_stream(pa.OSFile(str(self.folder / f"pending-{bucket}"))).read_all()

    def all_files(self) -> Iterator[pa.Table]:
        return map(self.files, range(len(self.galleries)))


def plan_run(
    results: Results,
    listing: Spill,
    unreadable_folders: list[str],
    detector: str,
    spec: TagSpec,
    folder: Path,
) -> TagPlan:
    plan, retractions = TagPlan(folder), Retractions(spec, unreadable_folders)
    is_settled = pc.field("status") != "unreadable"
    if spec.retry_failed:
        is_settled = pc.field("status").isin(["ok", "no_faces"])
    for bucket in results.buckets:
        listed = listing.read(bucket, len(results.buckets))
        files = listed.take(pc.index_in(listed["path"].unique(), listed["path"]))  # a manifest may repeat one
        rows = results.read(bucket, ["path", "size", "stamp", "detector", "status", "gallery"])
        stored = rows.filter(is_settled & (pc.field("detector") == detector))
        stored = stored.select(["size", "stamp"]).take(pc.index_in(files["path"], stored["path"]))
        same = pc.and_(pc.equal(stored["size"], files["size"]), pc.equal(stored["stamp"], files["stamp"]))
        if len(unsettled := rows.filter(~is_settled)):  # a tar has rows of both kinds
            same = pc.and_not(same, pc.is_in(files["path"], unsettled["path"]))
        pending, paths = files.filter(pc.invert(same.fill_null(False))).sort_by("path"), rows["path"].unique()
        pending = pending.append_column("known", pc.is_in(pending["path"], paths))
        with pa.ipc.new_stream(str(folder / f"pending-{bucket}"), pending.schema) as stream:
            stream.write_table(pending)
        retractions.add(rows, files["path"])
        plan.galleries.append(set(rows["gallery"].unique().drop_null().to_pylist()))
        plan.listed, plan.pending = plan.listed + len(files), plan.pending + len(pending)
    plan.gone = retractions.gone(plan.all_files())
    plan.kept = retractions.kept
    return plan
