"""Brings old matches up to date with a newer model, and finds the files that must be scored again for it."""

import time
from collections import Counter
from contextlib import closing
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.comparison import PENDING
from oneshot_dist.commands.tag.counts import Counts, tally
from oneshot_dist.commands.tag.gallery_change import GalleryChange, gallery_changes
from oneshot_dist.commands.tag.spill import Spill
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.bucket_tasks import map_buckets
from oneshot_dist.formats.results.changes import differences
from oneshot_dist.formats.results.columns import (
    LISTED,
    MATCHES,
    NAME_LABELS,
    as_mask,
    conformed,
    has_names,
    is_among,
)
from oneshot_dist.formats.results.manifest import Part, ResultsManifest
from oneshot_dist.formats.results.parts import INDEXING_COLUMNS, can_be_indexed, galleries_of, read_part
from oneshot_dist.formats.results.run import Run
from oneshot_dist.formats.results.snapshot import PartPaths, Results
from oneshot_dist.formats.results.tags import NameResolver
from oneshot_dist.formats.tables import with_column

_FACE_COLUMNS = ["path", "member", "status", "face_id", "width", "quality", *NAME_LABELS]


def plan_backfill(
    run: Run, model: Model, to_search: Spill, to_rescore: Spill, counts: Counts, end: float
) -> int:
    """Commits the matches that need no worker, and adds the files that do to `to_rescore`.

    Returns the number of images whose faces were matched from the index.
    """
    results = run.results
    buckets = [
        number
        for number, bucket in enumerate(results.manifest.buckets)
        if any(_is_outdated(part, model) or _lacks_vectors(part, results.manifest) for part in bucket.parts)
    ]
    if not buckets:
        return 0
    update = partial(
        _update_bucket, model=model, changes=gallery_changes(results, model), resolver=NameResolver(results)
    )
    matched: Counter[str] = Counter()
    updates = map_buckets(results, update, buckets, lambda bucket: (to_search.read(bucket)["path"],))
    with closing(updates):
        for bucket, (files, bucket_counts) in updates:
            to_rescore.add(bucket, files)
            matched += bucket_counts
            if time.monotonic() >= end:
                break
    model.require_unerased()
    run.commit_if_changed()
    counts.committed(matched, Counter())
    return matched["rescored"]


def _is_outdated(part: Part, model: Model) -> bool:
    return bool(set(part.galleries) - {model.manifest.gallery})


def _lacks_vectors(part: Part, manifest: ResultsManifest) -> bool:
    newest = part.newest_unindexed
    return bool(manifest.indexing and newest is not None and newest >= manifest.indexing.oldest_kept())


def _update_bucket(
    results: Results,
    bucket: int,
    to_search: pa.ChunkedArray,
    model: Model,
    changes: dict[str, GalleryChange],
    resolver: NameResolver,
) -> tuple[pa.Table, Counter[str]]:
    """Returns the files that a worker must score again, and the counts of those that were matched here."""
    tables, counts = [PENDING.empty_table()], Counter[str]()
    for stored in results.part_paths(bucket):
        is_wanted = stored.of_rows(stored.is_current & ~is_among(stored.files["path"], to_search))
        needs_worker = np.zeros(stored.part.rows, bool)
        if _lacks_vectors(stored.part, results.manifest):
            needs_worker = is_wanted & _unindexed_faces(results, stored)
        if _is_outdated(stored.part, model):
            needs_worker, part_counts = _update_matches(
                results, stored, is_wanted, needs_worker, model, changes, resolver
            )
            counts += part_counts
        files = stored.files.filter(_any_of_file(stored, needs_worker)).select(LISTED.names)
        tables.append(conformed(files.append_column("known", pa.repeat(True, len(files))), PENDING))
    return pa.concat_tables(tables), counts


def _unindexed_faces(results: Results, stored: PartPaths) -> np.ndarray:
    """Returns which of a part's rows should have a vector and have none."""
    assert results.manifest.indexing
    rows = read_part(results.root, stored.part, INDEXING_COLUMNS)
    tagged = rows["tagged"].fill_null(0).to_numpy()
    is_lacking = can_be_indexed(rows) & as_mask(rows["vector"].is_null()) & stored.of_rows(stored.is_current)
    if not is_lacking.any():  # Later parts have replaced those faces, so the next run need not look.
        if stored.part.index:
            stored.part.index.newest_lacking = None
        else:
            stored.part.newest = None
    return is_lacking & (tagged >= results.manifest.indexing.oldest_kept())


def _update_matches(
    results: Results,
    stored: PartPaths,
    is_wanted: np.ndarray,
    needs_worker: np.ndarray,
    model: Model,
    changes: dict[str, GalleryChange],
    resolver: NameResolver,
) -> tuple[np.ndarray, Counter[str]]:
    """Rewrites a part's matches, and returns the rows that need a worker and the counts of those matched."""
    part, current = stored.part, model.manifest.gallery
    old = read_part(results.root, part, [*MATCHES.names, "vector"])
    new = old.select(MATCHES.names)
    is_matched, is_beaten, is_in_doubt = np.zeros((3, len(old)), bool)
    for gallery in set(part.galleries) - {current}:
        in_gallery = is_wanted & is_among(old["gallery"], [gallery])
        if not (change := changes.get(gallery)):
            is_in_doubt |= in_gallery
            continue
        can_be_matched = in_gallery & change.can_be_matched(old)
        if can_be_matched.any():
            new, beaten = change.with_newcomers(new, old["vector"], can_be_matched)
            is_matched, is_beaten = is_matched | can_be_matched, is_beaten | beaten
        if (rest := in_gallery & ~can_be_matched).any():
            is_in_doubt[rest] = change.may_change(old.filter(rest))

    holds = is_wanted & as_mask(pc.not_equal(old["gallery"], current)) & ~is_in_doubt
    if holds.any():
        new = with_column(new, "gallery", pc.if_else(holds, current, old["gallery"]))
        part.matches = results.write("matches", new)
    part.galleries = galleries_of(new.filter(stored.of_rows(stored.is_current)))
    needs_worker = needs_worker | is_in_doubt
    if not is_matched.any():
        return needs_worker, Counter()

    faces = read_part(results.root, part, _FACE_COLUMNS)

    def decided(matches: pa.Table, is_chosen: np.ndarray) -> pa.Table:
        rows = pa.table(
            [*faces.columns, *matches.select(MATCHES.names).columns], [*_FACE_COLUMNS, *MATCHES.names]
        )
        return resolver.decide(rows if is_chosen.all() else rows.filter(is_chosen))

    # A new match for one face can change which face of its picture a caption names.
    may_differ = is_beaten | (has_names(faces) & stored.of_rows(_any_of_file(stored, is_beaten)))
    results.note(differences(decided(old, may_differ), decided(new, may_differ)))
    is_finished = is_matched & ~stored.of_rows(_any_of_file(stored, needs_worker))
    return needs_worker, tally(decided(new, is_finished), rescored=True)


def _any_of_file(stored: PartPaths, flags: np.ndarray) -> np.ndarray:
    """Returns, for each of a part's files, whether any of its rows has the flag."""
    rows = stored.files["rows"].to_numpy()
    return np.logical_or.reduceat(flags, rows.cumsum() - rows)
