"""The changes feed, which is the difference between two exports.

Every run stores notes: the rows that it touched, and the tags that they had before.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.executor import map_tasks
from oneshot_dist.formats.results.columns import is_among, joined
from oneshot_dist.formats.results.manifest import DAY, Changes
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import COLUMNS, NameResolver
from oneshot_dist.formats.tables import read_table, with_column

WAS_NAMED = pc.field("existed") & pc.field("person_id").is_valid()
_ROW = ["path", "member", "face_id"]
_TAG = [*_ROW, "person_id"]
_NOTES = pa.schema({**dict.fromkeys(_TAG, pa.string()), "existed": pa.bool_()})
_EXPORTED = {*COLUMNS, "extras", "candidate_id", "ntuple_candidate_id"}  # An id stands for its name.
_NOTES_A_FILE = 500_000


class Erased(NamedTuple):
    """The people who were erased from the results, whose names must leave every sidecar."""

    person_ids: set[str]
    face_ids: set[str]  # the faces on which those people were named


def differences(before: pa.Table, after: pa.Table) -> pa.Table:
    """Returns notes on the rows that differ between two tables from `NameResolver.decide` or `.tags`.

    A note with `existed` set shows a row as it was. The other notes are rows that are new or changed.
    """
    if not len(before):
        return _with_constant(after.select(_TAG), "existed", False)
    compared = sorted(_EXPORTED.intersection(before.column_names))
    was, now = _keys(before, compared), _keys(after, compared)
    old = _with_constant(before.select(_TAG).filter(~is_among(was, now)), "existed", True)
    new = _with_constant(after.select(_TAG).filter(~is_among(now, was)), "existed", False)
    # Retracting a name leaves its row, so a named row that is gone also needs a note without the name.
    named = old.filter(pc.is_valid(old["person_id"]))
    gone = named.filter(~is_among(_keys(named, _ROW), _keys(after, _ROW)))
    return pa.concat_tables([old, with_column(gone, "person_id", pa.nulls(len(gone))), new])


def read_changes(results: Results, since: int) -> Iterator[pa.Table]:
    """Yields all the retractions after run `since`, and then the touched rows as they are now.

    Retractions come first because a moved face is retracted at one path and added at another. Applying any
    of these rows twice does no harm.
    """
    resolver = NameResolver(results)
    for notes, rows in (
        touched_rows(results, since, lambda notes: notes.filter(notes["existed"])) if since else ()
    ):
        decided, old = resolver.decide(rows), notes.group_by(_TAG, use_threads=False).aggregate([])
        # A row that is still there is retracted only if it has lost a name.
        is_current = pc.if_else(
            pc.is_valid(old["person_id"]),
            pc.is_in(_keys(old, _TAG), _keys(decided, _TAG)),
            pc.is_in(_keys(old, _ROW), _keys(decided, _ROW)),
        )
        retracted = old.filter(pc.invert(is_current))
        retracted = retracted.append_column("person", resolver.names(retracted["person_id"]))
        retracted = pa.concat_tables([resolver.tags(rows[:0]), retracted], promote_options="default")
        yield _with_constant(retracted, "change", "retracted")
    for notes, rows in touched_rows(results, since):
        tags = resolver.tags(rows)
        added = tags.filter(is_among(_keys(tags, _ROW), _keys(notes, _ROW))) if since else tags
        yield _with_constant(added, "change", "added")


def require_feed(results: Results, since: int) -> None:
    """Refuses a run number for which the results cannot give the changes since."""
    manifest = results.manifest
    if since > manifest.run:
        raise OneShotError(f"{results.root}: its latest run is {manifest.run}, so there is no run {since}")
    if 0 < since < manifest.pruned_run:
        raise OneShotError(
            f"{results.root}: the changes up to run {manifest.pruned_run} have expired, so those since run "
            f"{since} are incomplete. Take a full export, and go on from the run that it reports"
        )


def touched_rows(
    results: Results, since: int, select: Callable[[pa.Table], pa.Table] = lambda notes: notes
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yields, by bucket, what `select` makes of the notes after run `since`, and their files' rows now."""
    if not since:  # The first run keeps no notes, since every row is new.
        for bucket in results.buckets:
            yield _NOTES.empty_table(), results.read(bucket).sort_by("path")
        return
    notes = [
        select(read_table(results.root, entry.file))
        for entry in results.manifest.changes
        if entry.run > since
    ]
    for bucket, bucket_notes in results.split(pa.concat_tables(notes)) if notes else ():
        yield bucket_notes, results.read(bucket, paths=bucket_notes["path"]).sort_by("path")


def erased_after(results: Results, run: int) -> Erased:
    """Returns the people whom the results no longer know, and whose tags were retracted after this run."""
    resolver, erased = NameResolver(results), Erased(set(), set())
    for changes in results.manifest.changes:
        if changes.run > run:
            notes = _of_erased_people(read_table(results.root, changes.file), resolver)
            erased.person_ids.update(notes["person_id"].to_pylist())
            erased.face_ids.update(notes["face_id"].to_pylist())
    return erased


def _of_erased_people(notes: pa.Table, resolver: NameResolver) -> pa.Table:
    """Returns the notes on tags of people whom the results no longer know."""
    notes = notes.filter(WAS_NAMED)
    return notes.filter(pc.is_null(resolver.names(notes["person_id"])))


def prune_feed(results: Results, days: float) -> None:
    """Drops the notes that are too old, except those by which an export finds erased names in sidecars."""
    manifest, oldest = results.manifest, time.time() - days * DAY
    expired_runs = (
        entry.run for entry in manifest.changes if entry.made < oldest and entry.run < manifest.run
    )
    if (last := max(expired_runs, default=0)) <= manifest.pruned_run:
        return
    resolver, kept = NameResolver(results), []
    for entry in manifest.changes:
        if not manifest.pruned_run < entry.run <= last:
            kept.append(entry)
        elif len(notes := _of_erased_people(read_table(results.root, entry.file), resolver)):
            kept.append(
                entry.model_copy(update={"file": results.write("changes", notes), "rows": len(notes)})
            )
    manifest.changes, manifest.pruned_run = kept, last


def merge_notes(results: Results) -> None:
    """Merges this run's notes, of which every worker and task wrote its own, into a few files."""
    manifest = results.manifest
    groups: list[list[Changes]] = []
    room = 0
    for entry in manifest.changes:
        if entry.run == manifest.run:
            if entry.rows > room:
                groups, room = [*groups, []], _NOTES_A_FILE
            groups[-1].append(entry)
            room -= entry.rows
    if any(len(group) > 1 for group in groups):
        merged = list(map_tasks(partial(_merged, results), groups, len(groups)))
        manifest.changes = [*(entry for entry in manifest.changes if entry.run != manifest.run), *merged]


def _merged(results: Results, group: list[Changes]) -> Changes:
    notes = pa.concat_tables(read_table(results.root, entry.file) for entry in group)
    return group[-1].model_copy(update={"file": results.write("changes", notes), "rows": len(notes)})


def _with_constant(rows: pa.Table, column: str, value: str | bool) -> pa.Table:
    return rows.append_column(column, pa.repeat(value, len(rows)))


def _keys(rows: pa.Table, columns: list[str]) -> pa.ChunkedArray:
    return joined(*rows.select(columns).columns)
