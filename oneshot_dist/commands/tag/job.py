"""Runs `oneshot tag`: scores what is new in a corpus, then what a newer model may match differently."""

import tempfile
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from oneshot_dist.commands.tag.corpus import list_corpus
from oneshot_dist.commands.tag.counts import Counts
from oneshot_dist.commands.tag.deadline import seconds_until
from oneshot_dist.commands.tag.manifests import FILES
from oneshot_dist.commands.tag.planning import FILES_A_BUCKET, plan_run
from oneshot_dist.commands.tag.queue import Queue
from oneshot_dist.commands.tag.result_writer import ResultWriter
from oneshot_dist.commands.tag.scoring import score
from oneshot_dist.commands.tag.spill import Spill
from oneshot_dist.errors import OneShotError, PartlyFailedError
from oneshot_dist.execution.metrics import published
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.messages import notice
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.spec.tag import TagSpec

_FEW_FAILURES = 4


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
        tempfile.TemporaryDirectory() as scratch,
    ):
        results, counts = tag_run.results, Counts(registry)
        unreadable_folders: list[str] = []
        listing = Spill(Path(scratch), list_corpus(corpus, [root, model.root], unreadable_folders), FILES)
        _require_same_corpus(results, corpus, listing.rows)
        model.record_use("results", root)
        tag_run.adopt(model, spec.min_face)

        while listing.rows > FILES_A_BUCKET * len(results.buckets):
            results.double_buckets()
        plan = plan_run(results, listing, unreadable_folders, detector_choice.name, spec, Path(scratch))
        if corpus.is_folder():
            results.manifest.corpus = corpus.url
        counts.add("kept", plan.kept)
        counts.add("unreadable_folders", len(unreadable_folders))

        writer = ResultWriter(tag_run, model, counts, spec.commit_seconds, spec.keep_embeddings_days)
        writer.expire_embeddings()
        for paths in plan.gone:
            writer.retract(paths)
        queue = Queue(plan, results, model, spec)
        done = score(queue, writer, model, detector_choice, spec, end)
        tag_run.drop_unused_namings()

        counts.unchanged(max(0, plan.listed - queue.files))
        counts.waiting(queue.files - done)
        summary = counts.summary() | {
            "run": results.manifest.run,
            "model_version": model.version,
            "out": root.url,
        }
        _require_few_failures(counts, spec.max_failed, summary)
    return summary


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


def _require_same_corpus(results: Results, corpus: Location, files: int) -> None:
    if not files:
        raise OneShotError(f"{corpus}: no photos found")
    if corpus.is_folder() and results.manifest.corpus not in (None, corpus.url):
        raise OneShotError(
            f"{results.root}: holds the results of {results.manifest.corpus}; "
            "give another corpus its own --out"
        )
