"""Commits what a run's workers find. All the rows of one file go into the same commit."""

import json
import time
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.counts import Counts
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.changes import differences
from oneshot_dist.formats.results.decisions import follow_faces
from oneshot_dist.formats.results.run import Run
from oneshot_dist.formats.results.snapshot import GONE, ROWS, without_paths
from oneshot_dist.formats.results.tags import NameResolver
from oneshot_dist.messages import notice

_COMMIT_BYTES = 128 << 20
_DAY = 86_400
# A file is empty or corrupt for as long as it is being copied over.
_TRANSIENT = ("unreadable", "crashed", "empty", "corrupt")
_FAILURES_NAMED = 20


class ResultWriter:
    def __init__(
        self, run: Run, model: Model, counts: Counts, commit_seconds: float, keep_days: float | None
    ) -> None:
        self._run, self._results, self._model, self.counts = run, run.results, model, counts
        self._commit_seconds, self._keep_days = commit_seconds, keep_days
        self._person_ids = model.people(["person_id"])["person_id"].combine_chunks()
        self._waiting: list[pa.Table] = []
        self._seconds: Counter[str] = Counter()
        self._bytes, self._committed_at = 0, time.monotonic()

    def add(self, found: pa.Table | None) -> None:
        """Buffers a worker's rows, if any are given, and commits if that is due."""
        if found is not None:
            self._seconds.update(json.loads((found.schema.metadata or {}).get(b"seconds", "{}")))
            self._waiting.append(self._with_person_ids(found))
            self._bytes += found.nbytes
        if self._bytes > _COMMIT_BYTES or time.monotonic() - self._committed_at > self._commit_seconds:
            self.commit()

    def commit(self) -> None:
        waiting, seconds = self._waiting, self._seconds
        self._waiting, self._seconds, self._bytes = [], Counter(), 0
        if waiting:
            found = pa.concat_tables(waiting)
            self.counts.committed(self._commit(found), seconds)
        self._committed_at = time.monotonic()

    def retract(self, paths: pa.Array) -> None:
        """Commits that these files are gone, which removes their tags."""
        if len(paths):
            rows = pa.table({"path": paths, "status": [GONE] * len(paths), "known": [True] * len(paths)})
            self._commit(completed(rows))
            self.counts.add("removed", len(paths))

    def expire_embeddings(self) -> None:
        """Drops the embeddings that are too old, or all of them if this run was not told to keep any."""
        oldest = time.time() - (self._keep_days or 0) * _DAY
        buckets = self._results.manifest.buckets
        if any(part.made <= oldest for bucket in buckets for part in bucket.embeddings):
            for bucket in buckets:
                bucket.embeddings = [part for part in bucket.embeddings if part.made > oldest]
            self._run.commit()

    def _commit(self, found: pa.Table) -> pa.Table:
        """Returns the decided rows, and the failures of files that keep their older rows."""
        run, results = self._run, self._results
        self._model.require_unerased()
        old = results.read_files(found.filter(found["known"])["path"].unique())
        failures = _transient_failures(old, found)
        old, found = without_paths(old, failures["path"]), without_paths(found, failures["path"])
        before = run.resolver.decide(old)
        if follow_faces(results, old, found):
            run.resolver = NameResolver(results)
        for bucket, faces in results.split(old.filter(pc.invert(pc.is_in(old["face_id"], found["face_id"])))):
            results.drop_embeddings(bucket, "face_id", faces["face_id"].drop_null())
        if self._keep_days:
            faces = found.filter(pc.field("feature").is_valid() & ~pc.field("rescored"))
            embedder = self._model.manifest.embedder_id
            results.keep_embeddings(faces.select(["path", "face_id", "feature"]), embedder, time.time())
        results.append(found.select(ROWS.names))
        after = run.resolver.decide(found.filter(pc.field("status") != GONE))
        run.note(differences(before, after))
        run.commit()
        self._report_kept(failures)
        return pa.concat_tables([after, run.resolver.decide(failures)])

    def _report_kept(self, failures: pa.Table) -> None:
        self.counts.add("kept", len(failures))
        for file in failures[:_FAILURES_NAMED].to_pylist():
            notice(f"warning: {file['path']} is {file['status']} ({file['detail']}), and keeps its tags")
        if len(failures) > _FAILURES_NAMED:
            notice(f"warning: {len(failures) - _FAILURES_NAMED:,} more files failed, and keep their tags")

    def _with_person_ids(self, found: pa.Table) -> pa.Table:
        """Adds person ids to the matches, since class numbers mean nothing outside one model version."""
        if "row" not in found.column_names:
            return completed(found)
        is_face = pc.is_valid(found["row"])
        columns = {name: found[name] for name in found.column_names} | {
            "gallery": pc.if_else(is_face, self._model.manifest.gallery, None),
            "model_version": pa.repeat(self._model.version, len(found)),
            "candidate_id": pc.take(self._person_ids, found["row"]),
            "ntuple_candidate_id": pc.take(self._person_ids, found["ntuple_row"]),
            "ntuple_score": found["ntuple_rank_score"],
        }
        return completed(pa.table(columns))


def _transient_failures(old: pa.Table, found: pa.Table) -> pa.Table:
    """Returns the rows which say that a file with stored faces could not be read this time.

    They are not stored. The file's old rows stay, with their old stamp, so the next run tries it again.
    """
    of_whole_file = pc.field("member").is_null()
    failures = found.filter(of_whole_file & ~pc.field("rescored") & pc.field("status").isin(_TRANSIENT))
    failures = failures.filter(pc.is_in(failures["path"], old.filter(pc.field("face_id").is_valid())["path"]))
    # A tar that was already cut short has been read as far as it can be.
    is_cut = of_whole_file & (pc.field("status") == "corrupt")
    return failures.filter(~(is_cut & pc.field("path").isin(old.filter(is_cut)["path"].combine_chunks())))


def completed(rows: pa.Table) -> pa.Table:
    """Returns the rows with every stored column, and `known`, `rescored` and `feature`.

    Missing columns are null, except for `rescored`, which is false.
    """
    schema = pa.schema([*ROWS, ("known", pa.bool_()), ("rescored", pa.bool_()), ("feature", pa.binary())])
    absent = {name: pa.nulls(len(rows)) for name in schema.names} | {"rescored": pa.repeat(False, len(rows))}
    columns = [rows[name] if name in rows.column_names else absent[name] for name in schema.names]
    return pa.table(columns, schema.names).cast(schema)
