"""Stores what a worker found in one block, and returns the receipt that the driver commits."""

import json
import time
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.blocks import stored_rows
from oneshot_dist.commands.tag.counts import tally
from oneshot_dist.commands.tag.face_identity import FaceIdentities
from oneshot_dist.commands.tag.queue import file_weights
from oneshot_dist.errors import OneShotError, WorkerBugError
from oneshot_dist.execution.executor import Crash
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.changes import differences
from oneshot_dist.formats.results.columns import (
    DECIDED_FACE,
    DONE,
    INDEXED_ROWS,
    LISTED,
    MATCHES,
    as_mask,
    conformed,
    is_among,
    joined,
    without_paths,
)
from oneshot_dist.formats.results.erased_names import Redactor
from oneshot_dist.formats.results.index import vectors_of_features
from oneshot_dist.formats.results.manifest import Changes, Part
from oneshot_dist.formats.results.parts import only_where, write_part
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import NameResolver
from oneshot_dist.formats.tables import with_column

# A file is empty or corrupt for as long as it is being copied over.
_TRANSIENT = ("unreadable", "crashed", "empty", "corrupt")
_FAILURES_NAMED = 20
_SAME_SCORE = 2e-3  # Scoring a face again, from its vector or in another batch, can move its score this far.


class Receipt(NamedTuple):
    bucket: int
    part: Part | None
    notes: list[Changes]
    files: int
    settled: int  # the files that were to be searched, and that the next run need not try again
    overwrites: bool  # whether the part replaces any rows
    weight: int  # as `file_weights` counts it
    counts: Counter[str]
    seconds: Counter[str]  # by stage
    warnings: list[str]
    decided_faces: pa.Table | None = None  # those whose decisions have no signature yet


class PartWriter:
    def __init__(self, resources: WorkerResources, results: Results, model: Model, detector: str) -> None:
        self._results, self._model, self._detector = results, model, detector
        self._person_ids = model.people(["person_id"])["person_id"].combine_chunks()
        self._resolver, self._redact = NameResolver(results), Redactor(results)
        decisions = results.decisions()
        self._identities = FaceIdentities(decisions, model.manifest.crop_size)
        self._unsigned_ids = decisions["face_id"].filter(decisions["signature"].is_null())

    def __call__(self, block: pa.Table, found: list[pa.Table], crashes: list[Crash]) -> Receipt:
        began, is_rescored = time.perf_counter(), block["rescored"][0].as_py()
        crashed, warnings = self._crashed_rows(block, crashes)
        rows = pa.concat_tables([*map(self._with_person_ids, found), crashed])
        earlier = stored_rows(block)
        old = earlier.filter(is_among(earlier["path"], block["path"].filter(block["known"])))
        failures = crashed if is_rescored else _transient_failures(old, rows)
        rows = without_paths(rows, failures["path"])
        old = old.filter(is_among(old["path"], rows["path"]))
        if is_rescored:
            rows = self._with_unchanged_matches(rows, old)
        else:
            rows = self._redact(self._identities.with_earlier_ids(_as_searched_now(rows), earlier))

        decided = self._resolver.decide(rows)
        part, notes = self._write(rows, differences(self._resolver.decide(old), decided))
        counts = tally(decided, is_rescored) + tally(self._resolver.decide(failures), False)
        counts["kept"] = len(failures)
        unsettled = len(failures) + len(
            rows["path"].filter(is_among(rows["status"], ["unreadable"])).unique()
        )
        seconds = Counter({"write": time.perf_counter() - began})
        for table in found:
            seconds.update(json.loads((table.schema.metadata or {}).get(b"seconds", "{}")))
        return Receipt(
            bucket=block["bucket"][0].as_py(),
            part=part,
            notes=notes,
            files=len(block),
            settled=0 if is_rescored else len(block) - unsettled,
            overwrites=bool(len(old)),
            weight=int(file_weights(block).sum()),
            counts=counts,
            seconds=seconds,
            warnings=warnings + _kept_warnings(failures),
            decided_faces=rows.select(DECIDED_FACE).filter(is_among(rows["face_id"], self._unsigned_ids))
            or None,
        )

    def _write(self, rows: pa.Table, notes: pa.Table) -> tuple[Part | None, list[Changes]]:
        results, indexing = self._results, self._results.manifest.indexing
        is_indexed = rows["tagged"].fill_null(0).to_numpy() >= (indexing.oldest_kept() if indexing else 0)
        rows = with_column(rows, "vector", only_where(is_indexed, rows["vector"]))
        part = write_part(results.root, rows) if len(rows) else None
        results.manifest.changes = []
        results.note(notes)
        try:
            # An erase that began before this check may already have swept the folder.
            self._model.require_unerased()
        except OneShotError:
            for file in filter(None, part.files() if part else []):
                (results.root / file.path).delete()
            raise
        return part, results.manifest.changes

    def _with_person_ids(self, found: pa.Table) -> pa.Table:
        """Turns the scorers' columns into matches, since class numbers hold only within a model version."""
        columns = dict(zip(found.column_names, found.columns, strict=True))
        columns |= match_columns(columns, self._model, self._person_ids)
        if self._results.manifest.indexing:
            columns["vector"] = vectors_of_features(found["feature"])
        return conformed(pa.table(columns), INDEXED_ROWS)

    def _with_unchanged_matches(self, rows: pa.Table, old: pa.Table) -> pa.Table:
        """Keeps the stored match of a face that got the same one again, so that the feed does not list it."""
        namings, training = self._results.manifest.namings, self._model.manifest.id
        galleries = [gallery for gallery, naming in namings.items() if naming.training == training]
        keys = [joined(table["path"], table["member"], table["face_id"]) for table in (rows, old)]
        old = old.take(pc.index_in(*keys))
        is_same = is_among(old["gallery"], galleries)
        for prefix in ("", "ntuple_"):
            is_same = is_same & as_mask(pc.equal(rows[f"{prefix}candidate_id"], old[f"{prefix}candidate_id"]))
        is_same &= as_mask(pc.less(pc.abs(pc.subtract(rows["score"], old["score"])), _SAME_SCORE))
        for name in set(MATCHES.names) - {"gallery", "rank_score", "labelled_score"}:
            rows = with_column(rows, name, pc.if_else(is_same, old[name], rows[name]))
        return rows

    def _crashed_rows(self, block: pa.Table, crashes: list[Crash]) -> tuple[pa.Table, list[str]]:
        rows, warnings = [], []
        for crash in crashes:
            file, detail = (
                block.select(LISTED.names)[crash.row : crash.row + 1].to_pylist()[0],
                "it made its worker fail, more than once",
            )
            warnings.append(f"warning: {file['path']} keeps crashing its worker, and is recorded as crashed")
            if crash.traceback:
                warnings.append(str(WorkerBugError(crash.traceback)))
                detail = f"it met a bug in oneshot-dist: {crash.traceback.splitlines()[-1]}"
            rows.append(file | {"status": "crashed", "detail": detail, "detector": self._detector})
        return pa.Table.from_pylist(rows, INDEXED_ROWS), warnings


def match_columns(
    matches: dict[str, pa.ChunkedArray], model: Model, person_ids: pa.Array
) -> dict[str, pa.ChunkedArray]:
    """Returns the `MATCHES` columns, given the scorers' columns and the person id of each class."""
    return {
        "gallery": pc.if_else(pc.is_valid(matches["row"]), model.manifest.gallery, None),
        "model_version": pa.repeat(model.version, len(matches["row"])),
        "candidate_id": pc.take(person_ids, matches["row"]),
        "score": matches["score"],
        "labelled_score": matches["labelled_score"],
        "rank_score": matches[f"{model.manifest.scoring.classifier.kind}_rank_score"],
        "ntuple_candidate_id": pc.take(person_ids, matches["ntuple_row"]),
        "ntuple_score": matches["ntuple_rank_score"],
    }


def _as_searched_now(rows: pa.Table) -> pa.Table:
    """Dates the rows, and takes the hash from files that failed as a whole, so that no copy inherits that."""
    failed = rows["path"].filter(as_mask(rows["member"].is_null()) & ~is_among(rows["status"], DONE))
    rows = with_column(rows, "file_hash", only_where(~is_among(rows["path"], failed), rows["file_hash"]))
    return with_column(rows, "tagged", pa.array(np.full(len(rows), time.time())))


def _transient_failures(old: pa.Table, found: pa.Table) -> pa.Table:
    """Returns the rows which say that a file with stored faces could not be read this time.

    They are not stored. The file's old rows stay, with their old stamp, so the next run tries it again.
    """
    if not len(old):
        return found[:0]
    of_whole_file = pc.field("member").is_null()
    failures = found.filter(of_whole_file & pc.field("status").isin(_TRANSIENT))
    failures = failures.filter(pc.is_in(failures["path"], old.filter(pc.field("face_id").is_valid())["path"]))
    # A tar that was already cut short has been read as far as it can be.
    is_cut = of_whole_file & (pc.field("status") == "corrupt")
    return failures.filter(~(is_cut & pc.field("path").isin(old.filter(is_cut)["path"].combine_chunks())))


def _kept_warnings(failures: pa.Table) -> list[str]:
    warnings = [
        f"warning: {file['path']} is {file['status']} ({file['detail']}), and keeps its tags"
        for file in failures[:_FAILURES_NAMED].to_pylist()
    ]
    if len(failures) > _FAILURES_NAMED:
        warnings.append(
            f"warning: {len(failures) - _FAILURES_NAMED:,} more files failed, and keep their tags"
        )
    return warnings
