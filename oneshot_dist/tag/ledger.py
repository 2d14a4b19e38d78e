"""One run's changes to RESULTS: what is left to score, and committing what was."""

import time
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from prometheus_client import CollectorRegistry
from prometheus_client import Counter as Metric

from oneshot_dist.storage import Location
from oneshot_dist.store.results import Results
from oneshot_dist.store.tags import is_named

# A file is scored again when any of these differs from its stored rows.
IDENTITY = ["path", "size", "stamp", "detector", "model"]

_COMMIT_SECONDS = 120
_COMMIT_ROWS = 1_000_000


class Ledger:
    def __init__(self, results: Results, files: pa.Table, registry: CollectorRegistry) -> None:
        self._results, self._files = results, dict(results.split(files))
        self._in_use_at_start = results.files_in_use()
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0
        self._committed_at = time.monotonic()
        self.counts: Counter[str] = Counter()
        self._by_status = Metric(
            "oneshot_tag_files", "Files, by what came of them", ["status"], registry=registry
        )
        self._totals = {
            name: Metric(f"oneshot_tag_{metric}", meaning, registry=registry)
            for name, metric, meaning in (
                ("faces", "faces", "Faces scored"),
                ("named", "named_faces", "Faces that passed the threshold"),
                ("agreed", "agreed_faces", "Faces for which both classifiers chose the same person"),
            )
        }

    def pending(self) -> pa.Table:
        """The files that are new, changed, or were unreadable last time."""
        pending = []
        for bucket, files in self._files.items():
            known = self._results.read(bucket).filter(pc.field("status") != "unreadable").select(IDENTITY)
            pending.append(files.join(known, IDENTITY, join_type="left anti"))
            self.counts["unchanged"] += len(files) - len(pending[-1])
        self._by_status.labels("unchanged").inc(self.counts["unchanged"])
        return pa.concat_tables(pending).sort_by("path")

    def add(self, rows: pa.Table) -> None:
        self._waiting.append(rows)
        self._waiting_rows += len(rows)
        if self._waiting_rows > _COMMIT_ROWS or time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self.commit()

    def commit(self) -> None:
        waiting, self._waiting, self._waiting_rows = self._waiting, [], 0
        if waiting:
            rows = pa.concat_tables(waiting)
            self._results.append(rows)
            self._results.commit()
            self._count(rows)
        self._committed_at = time.monotonic()

    def finish(self) -> None:
        """Drops the rows of files that are gone, and leaves one part in each bucket."""
        results, models = self._results, set()
        for bucket, files in self._files.items():
            rows = results.read(bucket)
            present = rows.filter(pc.is_in(rows["path"], files["path"]))
            self.counts["removed"] += len(rows["path"].unique()) - len(present["path"].unique())
            if len(present) < len(rows) or len(results.manifest.buckets[bucket]) > 1:
                results.replace(bucket, present)
            models.update(present["model"].unique().to_pylist())
        results.manifest.namings = {id: each for id, each in results.manifest.namings.items() if id in models}
        # Listed before the commit, so a later run's parts are never among them. Those that this
        # run began with stay for one more run, since an export may be reading them.
        unused = results.stored_parts() - results.files_in_use() - self._in_use_at_start
        results.commit()
        for url in unused:
            Location(url).delete()

    def _count(self, rows: pa.Table) -> None:
        for group in rows.group_by("status").aggregate([("path", "count_distinct")]).to_pylist():
            status, files = group["status"], group["path_count_distinct"]
            self.counts["scored" if status in ("ok", "no_faces") else "failed"] += files
            self._by_status.labels(status).inc(files)
        for name, flags in (
            ("faces", pc.is_valid(rows["face_id"])),
            ("named", is_named(rows, self._results.manifest)),
            ("agreed", pc.equal(rows["candidate_id"], rows["ntuple_candidate_id"])),
        ):
            count = pc.sum(flags, min_count=0).as_py()
            self.counts[name] += count
            self._totals[name].inc(count)
