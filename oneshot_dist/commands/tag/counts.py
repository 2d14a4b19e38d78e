"""Keeps a run's summary and Prometheus metrics. Only committed rows count, so a retry counts once."""

import math
import time
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
from prometheus_client import CollectorRegistry, Gauge
from prometheus_client import Counter as Metric

from oneshot_dist.formats.results.columns import DONE, is_among, joined, run_bounds

_FACES_FOR_A_SHARE = 1000
_STATUS = "status "  # begins the key under which a status is tallied
_USUAL_FAILURES = ("corrupt", "unsupported", "unreadable", "empty", "too_large", "crashed")
# The counts that are also metrics, with the name and the meaning of each metric.
_TOTALS = {
    "faces": ("faces", "Faces scored"),
    "named": ("named_faces", "Faces that were given a name"),
    "review": ("review_faces", "Faces in the review band"),
    "agreed": ("agreed_faces", "Faces for which both classifiers chose the same person"),
    "moved": ("moved_files", "Files that were recognised at a new path, or came back"),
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
        for status in (*DONE, "unchanged", *_USUAL_FAILURES):  # a series that starts above zero has no rate
            self._files.labels(status)

    def committed(self, counts: Counter[str], seconds: Counter[str]) -> None:
        """Takes the `tally` of rows that were just committed, and the seconds that each stage spent."""
        for key, count in counts.items():
            if key.startswith(_STATUS):
                self._files.labels(key.removeprefix(_STATUS)).inc(count)
            elif key in _TOTALS:
                self.add(key, count)
            else:
                self.of[key] += count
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
        files = "scored", "rescored", "moved", "unchanged", "failed", "kept", "removed", "left"
        faces = "faces", "named", "review", "clashes"
        return {
            name: self.of[name]
            for name in (*files, "unreadable_folders", *faces, "metadata_read", "metadata_left")
        }


def tally(rows: pa.Table, rescored: bool) -> Counter[str]:
    """Counts rows that have their decisions. A tar's members count as files."""
    if rescored:  # Back-fill did not try a tar's failed members again.
        rows = rows.filter(is_among(rows["status"], DONE))
    counts: Counter[str] = Counter()
    images = rows["path"] if rows["member"].null_count == len(rows) else joined(rows["path"], rows["member"])
    for group in rows["status"].take(run_bounds(images)[:-1]).value_counts().to_pylist():
        counts["scored" if group["values"] in DONE else "failed"] += group["counts"]
        counts[_STATUS + group["values"]] = group["counts"]
    for key, flags in (
        ("faces", pc.is_valid(rows["face_id"])),
        ("named", pc.is_valid(rows["person_id"])),
        ("review", pc.equal(rows["decision"], "review")),
        ("clashes", pc.is_valid(rows["clash"])),
        ("agreed", pc.equal(rows["candidate_id"], rows["ntuple_candidate_id"])),
    ):
        counts[key] = pc.sum(flags, min_count=0).as_py()
    # Back-fill is left out of the share named, since its faces are mostly strangers.
    if rescored:
        counts["rescored"] = counts["scored"]
    else:
        counts.update(new_faces=counts["faces"], new_named=counts["named"])
    return counts
