"""Reads the metadata of files that need no search: their sidecars have changed, or it was never read."""

import time
from collections import Counter
from contextlib import closing
from itertools import groupby

import numpy as np
import pyarrow as pa

from oneshot_dist.commands.tag.counts import Counts
from oneshot_dist.commands.tag.spill import Spill
from oneshot_dist.files.storage import CONCURRENT_REQUESTS, Location, map_threaded
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.bucket_tasks import map_buckets
from oneshot_dist.formats.results.changes import differences
from oneshot_dist.formats.results.columns import (
    INDEXED_ROWS,
    LABELS,
    as_mask,
    has_unread_metadata,
    is_among,
)
from oneshot_dist.formats.results.erased_names import Redactor
from oneshot_dist.formats.results.run import Run
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import NameResolver
from oneshot_dist.formats.tables import with_column
from oneshot_dist.messages import notice

UNREAD = pa.schema({"path": pa.string()})
_FILES_A_TASK = 5000  # The deadline is checked between tasks.
_READING_COLUMNS = [
    "path", "size", "sidecars", "member", "face_id", "image_width", "image_height", "orientation",
    "left", "top", "width", "height",
]  # fmt: skip


def find_unread(results: Results, to_search: Spill, budget: int, unread: Spill) -> int:
    """Adds the files to read to `unread`, and returns how many more there are beyond the budget.

    The budget limits only the files whose metadata was never read, so that an edit never waits behind them.
    """
    buckets = [
        number
        for number, bucket in enumerate(results.manifest.buckets)
        if any(part.has_unread_metadata for part in bucket.parts)
    ]
    beyond_budget = 0
    for bucket, files in map_buckets(
        results, _unread_files, buckets, lambda bucket: (to_search.read(bucket)["path"],)
    ):
        never_read = np.flatnonzero(as_mask(files["sidecars_read"].is_null()))
        is_chosen = np.ones(len(files), bool)
        is_chosen[never_read[budget:]] = False
        unread.add(bucket, files.filter(is_chosen))
        beyond_budget += len(never_read[budget:])
        budget = max(0, budget - len(never_read))
    return beyond_budget


def relabel_files(run: Run, model: Model, unread: Spill, counts: Counts, end: float) -> set[int]:
    """Reads and commits the files' labels until the monotonic time `end`. Returns the buckets it changed."""
    results, changed, failed = run.results, set[int](), 0
    if not unread.rows:
        return changed
    shared = NameResolver(results), Redactor(results)
    for start in range(0, max(unread.rows.values()), _FILES_A_TASK):
        if time.monotonic() >= end:
            break
        buckets = [bucket for bucket, files in unread.rows.items() if files > start]

        def arguments(bucket: int, start: int = start) -> tuple:
            return unread.read(bucket)["path"][start : start + _FILES_A_TASK], *shared

        done: Counter[str] = Counter()
        with closing(map_buckets(results, _relabel_bucket, buckets, arguments)) as finished:
            for bucket, bucket_counts in finished:
                done += bucket_counts
                changed.add(bucket)
                if time.monotonic() >= end:
                    break
        model.require_unerased()
        run.commit_if_changed()
        failed += done.pop("unreadable", 0)
        counts.committed(done, Counter())
    if failed:
        notice(f"warning: the metadata of {failed:,} files could not be read; the next run will try again")
    return changed


def _unread_files(results: Results, bucket: int, to_search: pa.ChunkedArray) -> pa.Table:
    """Leaves out the files that are due to be searched, since their stored faces may no longer be theirs."""
    tables = []
    for stored in results.part_paths(bucket):
        is_unread = stored.is_current & has_unread_metadata(stored.files)
        stored.part.has_unread_metadata = bool(is_unread.any())
        tables.append(stored.files.filter(is_unread & ~is_among(stored.files["path"], to_search)))
    return pa.concat_tables(tables).select(["path", "sidecars_read"]).sort_by("path")


def _relabel_bucket(
    results: Results, bucket: int, paths: pa.ChunkedArray, resolver: NameResolver, redact: Redactor
) -> Counter[str]:
    from oneshot_dist.commands.tag.file_labels import relabel  # An idle night needs no XMP parser.

    old = results.read(bucket, INDEXED_ROWS.names, paths)
    rows = old.select(_READING_COLUMNS).to_pylist()
    files = [list(file) for _, file in groupby(rows, lambda row: row["path"])]
    # On a disk the time goes in parsing, which more threads would only slow down.
    threads = 2 if Location(paths[0].as_py()).is_local else CONCURRENT_REQUESTS
    was_read = map_threaded(relabel, files, threads)

    new = old
    for name in LABELS:
        new = with_column(new, name, pa.array([row.get(name) for row in rows], old.field(name).type))
    is_kept = np.repeat(was_read, list(map(len, files)))
    old, new = old.filter(is_kept), redact(new.filter(is_kept))
    decided = resolver.decide(new)
    results.note(differences(resolver.decide(old), decided))
    results.append(bucket, new)
    clashes = len(decided["clash"].drop_null())
    return Counter(metadata_read=sum(was_read), unreadable=was_read.count(False), clashes=clashes)
