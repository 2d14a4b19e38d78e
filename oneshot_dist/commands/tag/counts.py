"""Keeps a run's summary and Prometheus metrics. Only committed rows count, so a retry counts once."""

import math
import time
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from prometheus_client import CollectorRegistry, Gauge
from prometheus_client import Counter as Metric

_FACES_FOR_A_SHARE = 1000
_DONE = ("ok", "no_faces")
_USUAL_FAILURES = ("corrupt", "unsupported", "unreadable", "empty", "too_large", "crashed")
# The counts that are also metrics, with the name and the meaning of each metric.
_TOTALS = {
    "faces": ("faces", "Faces scored"),
    "named": ("named_faces", "Faces that were given a name"),
    "review": ("review_faces", "Faces in the review band"),
    "agreed": ("agreed_faces", "Faces for which both classifiers chose the same person"),
    "removed": ("removed_files", "Files whose tags were retracted"),
    "kept": ("kept_files", "Files that were out of reach, and kept their tags"),
    "unreadable_folders": ("unreadable_folders", "Folders that could not be listed"),
}


class Counts:
    def __init__(self, registry: CollectorRegistry) -> None:
        def metric[T: (Metric, Gauge)](kind: type[T], name: str, meaning: str, *labels: str) -> T:
            return kind(f"oneshot_tag_{name}", meaning, labels, registry=registry)

        self.of: Counter[str] = Counter()
        self._files = metric(Metric, "files", "Files, by what came of them", "status")
        self._totals = {key: metric(Metric, *words) for key, words in _TOTALS.items()}
        self._seconds = metric(Metric, "stage_seconds", "Time that the workers spent, summed", "stage")
        self._left = metric(Gauge, "left_files", "Files known to be waiting")
        self._progress = metric(
            Gauge, "last_progress_timestamp_seconds", "When the run began or last committed"
        )
        self._share = metric(
            Gauge, "named_ratio", "The share named among this run's new faces, once there are 1,000"
        )
        self._share.set(math.nan)
        self._progress.set(time.time())
        for status in (*_DONE, "unchanged", *_USUAL_FAILURES):  # a series that starts above zero has no rate
            self._files.labels(status)

    def committed(self, rows: pa.Table, seconds: Counter[str]) -> None:
        """Counts rows that have their decisions and were just committed. A tar's members count as files."""
        is_old_failure = pc.field("rescored") & ~pc.field("status").isin(_DONE)
        images = rows.filter(~is_old_failure).group_by(["path", "member", "status", "rescored"]).aggregate([])
        for group in images["status"].value_counts().to_pylist():
            self.of["scored" if group["values"] in _DONE else "failed"] += group["counts"]
            self._files.labels(group["values"]).inc(group["counts"])
        self.of["rescored"] += len(images.filter(images["rescored"]))
        for key, flags in (
            ("faces", pc.is_valid(rows["face_id"])),
            ("named", pc.is_valid(rows["person_id"])),
            ("review", pc.equal(rows["decision"], "review")),
            ("agreed", pc.equal(rows["candidate_id"], rows["ntuple_candidate_id"])),
        ):
            self.add(key, pc.sum(flags, min_count=0).as_py())
        # Back-fill is left out of the share named, since its faces are mostly strangers.
        new = rows.filter(pc.field("face_id").is_valid() & ~pc.field("rescored"))
        self.of.update(new_faces=len(new), new_named=len(new) - new["person_id"].null_count)
        if self.of["new_faces"] >= _FACES_FOR_A_SHARE:
            self._share.set(self.of["new_named"] / self.of["new_faces"])
        for stage, spent in seconds.items():
            self._seconds.labels(stage).inc(spent)
        self._progress.set(time.time())

    def add(self, key: str, count: int) -> None:
        """Raises one of the `_TOTALS`, both in the summary and as a metric."""
        self.of[key] += count
        self._totals[key].inc(count)

    def waiting(self, files: int) -> None:
        self.of["left"] = files
        self._left.set(files)

    def unchanged(self, files: int) -> None:
        self.of["unchanged"] = files
        self._files.labels("unchanged").inc(files)

    def summary(self) -> dict[str, int]:
        files = "scored", "rescored", "unchanged", "failed", "kept", "removed", "left"
        return {name: self.of[name] for name in (*files, "unreadable_folders", "faces", "named", "review")}
