"""Commits the receipts of a run's workers. All the rows of a file are in one part, so in one commit."""

import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor

import pyarrow as pa

from oneshot_dist.commands.tag.counts import Counts
from oneshot_dist.commands.tag.part_writer import Receipt
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.bucket_tasks import update_buckets
from oneshot_dist.formats.results.compaction import merge_parts
from oneshot_dist.formats.results.decisions import describe_decided_faces
from oneshot_dist.formats.results.run import Run
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.messages import notice

_MOST_PARTS = 2000  # Past this, parts are merged while the run goes on, so that the manifest stays small.
_FEW_PARTS_A_BUCKET = 16
_MOST_WARNINGS = 200


class Committer:
    def __init__(self, run: Run, model: Model, counts: Counts, commit_seconds: float) -> None:
        self._run, self._results, self._model, self.counts = run, run.results, model, counts
        self._commit_seconds, self._committed_at = commit_seconds, time.monotonic()
        self._waiting: list[Receipt] = []
        self._merger = ThreadPoolExecutor(1)
        self._merging: Future[tuple[Results, dict[int, int]]] | None = None
        self._warnings_left = _MOST_WARNINGS
        self.settled: Counter[int] = Counter()  # by bucket
        self.overwritten: set[int] = set()

    def add(self, receipt: Receipt | None) -> None:
        """Takes a receipt, if one is given, and commits if that is due."""
        if receipt:
            self._waiting.append(receipt)
            for warning in receipt.warnings[: self._warnings_left]:
                notice(warning)
            self._warnings_left = max(0, self._warnings_left - len(receipt.warnings))
        if time.monotonic() - self._committed_at > self._commit_seconds:
            self.commit()
            self._merge_in_background()

    def commit(self) -> None:
        receipts, self._waiting, manifest = self._waiting, [], self._results.manifest
        if receipts:
            self._model.require_unerased()
            for receipt in receipts:
                manifest.buckets[receipt.bucket].parts += [receipt.part] if receipt.part else []
                manifest.changes += receipt.notes
            if decided := [receipt.decided_faces for receipt in receipts if receipt.decided_faces]:
                describe_decided_faces(self._results, pa.concat_tables(decided))
            self._run.commit()
        for receipt in receipts:
            self.counts.committed(receipt.counts, receipt.seconds)
            self.settled[receipt.bucket] += receipt.settled
            if receipt.overwrites:
                self.overwritten.add(receipt.bucket)
        self._committed_at = time.monotonic()

    def finish_merging(self) -> None:
        """Waits for any merge, and puts the merged parts in place of those that they were made from."""
        if self._merging:
            (merged, part_counts), self._merging = self._merging.result(), None
            for bucket, count in part_counts.items():
                self._results.manifest.buckets[bucket].parts[:count] = merged.manifest.buckets[bucket].parts

    def _merge_in_background(self) -> None:
        if self._merging and self._merging.done():
            self.finish_merging()
        part_counts = {
            number: len(bucket.parts)
            for number, bucket in enumerate(self._results.manifest.buckets)
            if len(bucket.parts) > _FEW_PARTS_A_BUCKET
        }
        if not self._merging and sum(part_counts.values()) > _MOST_PARTS:
            self._merging = self._merger.submit(_merged, self._results.copy(), part_counts)


def _merged(results: Results, part_counts: dict[int, int]) -> tuple[Results, dict[int, int]]:
    update_buckets(results, merge_parts, part_counts)
    return results, part_counts
