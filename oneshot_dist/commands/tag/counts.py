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
_USUAL_STATUSES = (
    *_DONE,
    "unchanged",
    "corrupt",
    "unsupported",
    "unreadable",
    "empty",
    "too_large",
    "crashed",
)
_FACES = {
    "faces": ("faces", "Faces scored"),
    "named": ("named_faces", "Faces that were given a name"),
    "review": ("review_faces", "Faces in the review band"),
    "agreed": ("agreed_faces", "Faces for which both classifiers chose the same person"),
}


class Counts:
    def __init__(self, registry: CollectorRegistry) -> None:
        def metric(kind: type, name: str, meaning: str, *labels: str) -> Metric:
            return kind(f"oneshot_tag_{name}", meaning, labels, registry=registry)

        self.of: Counter[str] = Counter()
        self._files = metric(Metric, "files", "Files, by what came of them", "status")
        self._faces = {key: metric(Metric, *words) for key, words in _FACES.items()}
        self._seconds = metric(Metric, "stage_seconds", "Time that the workers spent, summed", "stage")
        self._removed = metric(Metric, "removed_files", "Files whose tags were retracted")
        self._kept = metric(Metric, "kept_files", "Files that were out of reach, and kept their tags")
        self._unreadable_folders = metric(Metric, "unreadable_folders", "Folders that could not be listed")
        self._left = Gauge("oneshot_tag_left_files", "Files known to be waiting", registry=registry)
        self._progress = Gauge(
            "oneshot_tag_last_progress_timestamp_seconds",
            "When the run began or last committed",
            registry=registry,
        )
        self._share = Gauge(
            "oneshot_tag_named_ratio",
            "The share named among this run's new faces, once there are 1,000",
            registry=registry,
        )
        self._share.set(math.nan)
        self._progress.set(time.time())
        for status in _USUAL_STATUSES:  # a series that starts above zero has no rate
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
            count = pc.sum(flags, min_count=0).as_py()
            self.of[key] += count
            self._faces[key].inc(count)
        # Back-fill is left out of the share named, since its faces are mostly strangers.
        new = rows.filter(pc.field("face_id").is_valid() & ~pc.field("rescored"))
        self.of.update(new_faces=len(new), new_named=len(new) - new["person_id"].null_count)
        if self.of["new_faces"] >= _FACES_FOR_A_SHARE:
            self._share.set(self.of["new_named"] / self.of["new_faces"])
        for stage, spent in seconds.items():
            self._seconds.labels(stage).inc(spent)
        self._progress.set(time.time())

    def removed(self, files: int) -> None:
        self.of["removed"] += files
        self._removed.inc(files)

    def kept(self, files: int) -> None:
        self.of["kept"] += files
        self._kept.inc(files)

    def unreadable_folders(self, folders: int) -> None:
        self.of["unreadable_folders"] += folders
        self._unreadable_folders.inc(folders)

    def waiting(self, files: int) -> None:
        self.of["left"] = files
        self._left.set(files)

    def unchanged(self, files: int) -> None:
        self.of["unchanged"] = files
        self._files.labels("unchanged").inc(files)

    def summary(self) -> dict[str, int]:
        files = "scored", "rescored", "unchanged", "failed", "kept", "removed", "left"
        return {name: self.of[name] for name in (*files, "unreadable_folders", "faces", "named", "review")}
