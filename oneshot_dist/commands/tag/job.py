"""Runs `oneshot tag`: scores what is new in a corpus, then what a newer model may match differently."""

import tempfile
import time
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from oneshot_dist.commands.tag.backfill import plan_backfill
from oneshot_dist.commands.tag.committer import Committer
from oneshot_dist.commands.tag.comparison import PENDING
from oneshot_dist.commands.tag.corpus import list_corpus
from oneshot_dist.commands.tag.counts import Counts
from oneshot_dist.commands.tag.deadline import seconds_until
from oneshot_dist.commands.tag.planning import Planner, TagPlan
from oneshot_dist.commands.tag.queue import Queue
from oneshot_dist.commands.tag.relabelling import UNREAD, find_unread, relabel_files
from oneshot_dist.commands.tag.scoring import score
from oneshot_dist.commands.tag.spill import Listing, Spill
from oneshot_dist.errors import OneShotError, PartlyFailedError
from oneshot_dist.execution.metrics import published
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.changes import prune_feed
from oneshot_dist.formats.results.compaction import compact
from oneshot_dist.formats.results.index import set_indexing
from oneshot_dist.formats.results.run import Run, running
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.messages import notice
from oneshot_dist.recognize.calibration.captions import caption_margins
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.spec.tag import TagSpec

_FEW_FAILURES = 4
_LONG_BACKFILL = 1000  # files


def run(spec: TagSpec) -> dict[str, Any]:
    end = time.monotonic() + (seconds_until(spec.deadline, datetime.now()) if spec.deadline else float("inf"))
    root, corpus = Location.of(spec.out), Location.of(spec.corpus)
    model = _open_model(spec)
    detector_choice = DetectorChoice.choose(spec.detector, model)
    if corpus.is_within(root):
        raise OneShotError(f"{root}: the results need a folder of their own, which does not hold the corpus")
    with (
        running(root) as tag_run,
        published("tag", root, spec.metrics) as registry,
        tempfile.TemporaryDirectory() as scratch_folder,
    ):
        results, counts, scratch = tag_run.results, Counts(registry), Path(scratch_folder)
        unreadable_folders: list[str] = []
        listing = Listing(scratch, partial(list_corpus, corpus, [root, model.root], unreadable_folders))
        if not listing.files:
            raise OneShotError(f"{corpus}: no photos found")
        model.record_use("results", root)
        tag_run.adopt(
            model, spec.min_face, caption_margins(model.manifest.threshold, int(model.is_active.sum()))
        )
        set_indexing(results, spec.index, spec.index_days, model.manifest.embedder_id)
        prune_feed(results, spec.feed_days)

        plan = Planner(results, spec, detector_choice.name, scratch).plan(listing, unreadable_folders, end)
        tag_run.commit_if_changed()
        for key, count in (("moved", plan.moved), ("removed", plan.removed), ("kept", plan.kept)):
            counts.add(key, count)
        counts.add("unreadable_folders", len(unreadable_folders))

        to_rescore = Spill(scratch, PENDING)
        rematched = plan_backfill(tag_run, model, plan.pending, to_rescore, counts, end)
        _advise_on_index(results, to_rescore.rows.total())
        counts.waiting(plan.pending.rows.total() + to_rescore.rows.total())
        counts.unchanged(max(0, plan.listed - plan.moved - rematched - counts.of["left"]))

        committer = Committer(tag_run, model, counts, spec.commit_seconds)
        queue = Queue(results, plan.pending, to_rescore, spec)
        score(queue, committer, results, model, detector_choice, spec, end)

        unread = Spill(scratch, UNREAD)
        beyond_budget = find_unread(results, plan.pending, queue.backfill_left, unread)
        plan.overwritten |= relabel_files(tag_run, model, unread, counts, end)
        counts.of["metadata_left"] = beyond_budget + unread.rows.total() - counts.of["metadata_read"]
        _tidy_up(tag_run, plan, committer)
        summary = counts.summary() | {
            "run": results.manifest.run,
            "model_version": model.version,
            "out": root.url,
        }
        _require_few_failures(counts, spec.max_failed, summary)
    return summary


def _tidy_up(tag_run: Run, plan: TagPlan, committer: Committer) -> None:
    """Merges parts, and marks the buckets that the next run can pass over if their listing is the same."""
    compact(tag_run.results, plan.overwritten | committer.overwritten)
    for bucket, digest in plan.digests.items():
        if committer.settled[bucket] == plan.pending.rows[bucket]:
            tag_run.results.manifest.buckets[bucket].listing = digest
    tag_run.commit_if_changed()
    tag_run.drop_unused_namings()


def _advise_on_index(results: Results, files_to_read: int) -> None:
    manifest = results.manifest
    if not manifest.indexing and any(part.index for part in manifest.parts()):
        notice(
            "warning: these results hold embeddings that an earlier release kept. "
            "Add --index to go on keeping them, or --no-index to delete them"
        )
    elif not manifest.indexing and files_to_read >= _LONG_BACKFILL:
        notice(
            f"The model has changed, so {files_to_read:,} files must be read again. With --index the results "
            "would keep a vector of every face, strangers' too, and adding people would need no image"
        )


def _require_few_failures(counts: Counts, most: float, summary: dict[str, Any]) -> None:
    failed = counts.of["failed"]
    tried = failed + counts.of["scored"] - counts.of["rescored"]
    if failed > _FEW_FAILURES + most * tried:
        raise PartlyFailedError(
            f"{failed:,} of {tried:,} files failed; `export` gives each one's reason", summary
        )


def _open_model(spec: TagSpec) -> Model:
    model = Model.open(Location.of(spec.model), spec.version)
    model.require_people()
    if model.manifest.threshold.value is None:
        notice(f"warning: this model names nobody: {model.manifest.threshold.basis}")
    return model
