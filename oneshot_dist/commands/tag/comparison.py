"""Compares one bucket's listed files with its stored ones."""

import hashlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.formats.results.columns import (
    LISTED,
    STATE_DONE,
    STATE_FAILED,
    as_mask,
    joined,
    run_bounds,
)
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import byte_span

# A listed file that needs some work. It is `known` if the results have its path, and `unedited` if its size
# and stamps say that it holds the bytes that were tagged. It is `relisted` if anything listed differs.
PENDING = pa.schema([*LISTED, *((name, pa.bool_()) for name in ("known", "unedited", "relisted"))])
UNLISTED = pa.schema({"path": pa.string(), "file_hash": pa.string()})


class SearchSettings(NamedTuple):
    """What decides whether a stored file must be searched again, although it has not changed."""

    detector: str
    retry_failed: bool


class Comparison(NamedTuple):
    digest: str  # of the listing and the detector
    listed: int
    stored: int
    pending: pa.Table
    unlisted: pa.Table  # the stored files that the listing lacks, as `UNLISTED`


def compare_bucket(results: Results, bucket: int, listed: pa.Table, settings: SearchSettings) -> Comparison:
    """Reads nothing if the bucket was finished with this very listing, and else only its paths tables."""
    listed = listed.sort_by([("hash", "ascending"), ("path", "ascending")]).select(LISTED.names)
    if len(starts := run_bounds(listed["path"])[:-1]) < len(listed):  # A manifest may repeat a file.
        listed = listed.take(starts)
    digest, record = _digest(listed, settings.detector), results.manifest.buckets[bucket]
    if digest == record.listing and not settings.retry_failed:
        return Comparison(digest, len(listed), len(listed), PENDING.empty_table(), UNLISTED.empty_table())
    record.listing, stored = None, results.paths(bucket)
    places = pc.index_in(listed["path"], stored["path"])
    is_listed = np.zeros(len(stored), bool)
    is_listed[places.drop_null().to_numpy()] = True
    pending = pending_files(listed, stored.take(places), settings)
    return Comparison(
        digest, len(listed), len(stored), pending, stored.select(UNLISTED.names).filter(~is_listed)
    )


def pending_files(listed: pa.Table, stored: pa.Table, settings: SearchSettings) -> pa.Table:
    """Returns the listed files that need work. `stored` has the paths table's row for each, or nulls."""

    def is_same(column: str) -> np.ndarray:
        return as_mask(pc.equal(listed[column], stored[column]))

    # A manifest gives no ctime and format 1 stored none, which is no sign of an edit.
    lists_no_ctime, stored_no_ctime = (as_mask(pc.equal(files["ctime"], 0)) for files in (listed, stored))
    is_same_ctime = is_same("ctime") | lists_no_ctime
    is_unedited = is_same("size") & is_same("stamp") & (is_same_ctime | stored_no_ctime)
    is_same_extras = as_mask(pc.equal(joined(listed["extras"]), joined(stored["extras"])))
    is_same_sidecars = as_mask(pc.equal(listed["sidecars"].fill_null(""), stored["sidecars"].fill_null("")))
    is_relisted = ~(is_unedited & is_same_ctime & is_same_extras & is_same_sidecars)

    is_settled = as_mask(
        pc.less_equal(stored["state"], STATE_DONE if settings.retry_failed else STATE_FAILED)
    )
    is_settled = is_settled & as_mask(pc.equal(stored["detector"], settings.detector))
    flags = [stored["path"].is_valid(), is_unedited, is_relisted]
    return pa.table([*listed.select(LISTED.names).columns, *flags], schema=PENDING).filter(
        is_relisted | ~is_settled
    )


def _digest(listed: pa.Table, detector: str) -> str:
    digest = hashlib.sha256(detector.encode())
    for column in ("size", "ctime"):
        digest.update(listed[column].to_numpy())
    digest.update(byte_span(joined(listed["path"], listed["stamp"], listed["extras"], "")))
    if listed["sidecars"].null_count < len(listed):
        digest.update(byte_span(joined(listed["sidecars"], "")))
    return digest.hexdigest()[:32]
