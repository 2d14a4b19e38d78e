"""The changes feed. Every run stores notes: the rows that it touched, and the tags that they had before."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import COLUMNS, NameResolver
from oneshot_dist.formats.tables import read_table, with_column

FEED_COLUMNS = ("change", *COLUMNS)
_ROW = ["path", "member", "face_id"]
_TAG = [*_ROW, "person_id"]
_PUBLISHED = [*_TAG, "status", "decision", "person", "candidate", "ntuple_candidate"]


def differences(before: pa.Table, after: pa.Table) -> pa.Table:
    """Returns notes on the rows that differ between two tables from `NameResolver.decide`.

    A note with `existed` set shows a row as it was. The other notes are rows that are new or changed.
    """
    was, now = _keys(before, _PUBLISHED), _keys(after, _PUBLISHED)
    old = _with_constant(before.select(_TAG).filter(pc.invert(pc.is_in(was, now))), "existed", True)
    new = _with_constant(after.select(_TAG).filter(pc.invert(pc.is_in(now, was))), "existed", False)
    # Retracting a name leaves its row, so a named row that is gone also needs a note without the name.
    named = old.filter(pc.is_valid(old["person_id"]))
    gone = named.filter(pc.invert(pc.is_in(_keys(named, _ROW), _keys(after, _ROW))))
    return pa.concat_tables([old, with_column(gone, "person_id", pa.nulls(len(gone))), new])


def read_changes(results: Results, since: int) -> Iterator[pa.Table]:
    """Yields, by bucket, the retractions after run `since`, and then the touched rows as they are now.

    Applying any of these rows twice does no harm.
    """
    resolver = NameResolver(results)
    for notes, rows in touched_rows(results, since):
        tags = resolver.tags(rows)
        old = notes.filter(notes["existed"]).group_by(_TAG, use_threads=False).aggregate([])
        # A row that is still there is retracted only if it has lost a name.
        is_current = pc.if_else(
            pc.is_valid(old["person_id"]),
            pc.is_in(_keys(old, _TAG), _keys(tags, _TAG)),
            pc.is_in(_keys(old, _ROW), _keys(tags, _ROW)),
        )
        retracted = old.filter(pc.invert(is_current))
        retracted = retracted.append_column("person", resolver.names(retracted["person_id"]))
        added = tags.filter(pc.is_in(_keys(tags, _ROW), _keys(notes, _ROW))) if since else tags
        both = _with_constant(retracted, "change", "retracted"), _with_constant(added, "change", "added")
        yield pa.concat_tables(both, promote_options="default").select(FEED_COLUMNS)


def touched_rows(
    results: Results, since: int, only: pc.Expression | None = None
) -> Iterator[tuple[pa.Table, pa.Table]]:
    """Yields, by bucket, the notes after run `since` that match `only`, and their files' current rows."""
    if since > results.manifest.run:
        raise OneShotError(
            f"{results.root}: its latest run is {results.manifest.run}, so there is no run {since}"
        )
    if not since:  # The first run keeps no notes, since every row is new.
        for bucket in results.buckets:
            rows = results.read(bucket).sort_by("path")
            nothing = rows[:0].select(_ROW).append_column("person_id", pa.array([], pa.string()))
            yield nothing.append_column("existed", pa.array([], pa.bool_())), rows
        return
    files = (read_table(results.root, entry.file) for entry in results.manifest.changes if entry.run > since)
    notes = [table if only is None else table.filter(only) for table in files]
    for bucket, bucket_notes in results.split(pa.concat_tables(notes)) if notes else ():
        yield bucket_notes, results.read(bucket, paths=bucket_notes["path"]).sort_by("path")


def _with_constant(rows: pa.Table, column: str, value: str | bool) -> pa.Table:
    return rows.append_column(column, pa.repeat(value, len(rows)))


def _keys(rows: pa.Table, columns: list[str]) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*rows.select(columns).columns, "\0", null_handling="replace")
