"""Recognises pending files whose bytes the results already know, so that they need no search.

Files can be the same only if their sizes are, so both sides are partitioned by size and joined a partition at
a time. A file is read only to hash it, and only if some stored file has its size.
"""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.comparison import PENDING
from oneshot_dist.commands.tag.spill import Spill
from oneshot_dist.execution.executor import map_tasks
from oneshot_dist.files.media import file_hash
from oneshot_dist.files.storage import map_threaded
from oneshot_dist.formats.results.bucket_tasks import map_buckets
from oneshot_dist.formats.results.columns import (
    INDEXED_ROWS,
    LISTED,
    PATHS,
    STATE_DONE,
    as_mask,
    is_among,
    joined,
    run_bounds,
    split_by_hash,
)
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import with_column

# A listed file, and the stored file whose rows it takes. That is itself if only its listing changed.
MOVES = pa.schema([*LISTED, ("source", pa.string()), ("absent", pa.bool_())])
_SOURCES = pa.schema([*PATHS, ("absent", pa.bool_()), ("vanished", pa.bool_())])
_ETAG = r"^[0-9a-f]{32}(-\d+)?$"  # Objects with the same ETag hold the same bytes.
_FILES_A_TASK, _READERS = 256, 8
# In a large archive nearly every size is taken, so a long backlog would otherwise be read twice.
_MOST_POSSIBLE_COPIES = 1_000_000


class MoveFinder:
    """Finds a run's moves, and spills them by the bucket of their source."""

    def __init__(self, results: Results, scratch: Path, roots: tuple[str, str] | None, end: float) -> None:
        """`roots` are the corpus's old and new folder if they differ. `end` is the monotonic deadline."""
        self._results, self._scratch, self._roots, self._end = results, scratch, roots, end
        self._copies_left = _MOST_POSSIBLE_COPIES
        self.moves = Spill(scratch, MOVES)
        self.is_complete = True  # false if the deadline came before every file had been hashed

    @cached_property
    def _decided_paths(self) -> pa.ChunkedArray:
        return self._results.decisions()["path"]

    def find(self, pending: Spill, unlisted: Spill) -> None:
        results, count = self._results, len(self._results.buckets)
        if not any(results.manifest.parts()):
            return
        wanted, sources = Spill(self._scratch, PENDING), Spill(self._scratch, _SOURCES)
        for bucket in pending.rows:
            files = pending.read(bucket).filter(pc.field("relisted") & (pc.field("stamp") != ""))
            unedited = files.filter(files["unedited"])
            self._add(unedited, unedited["path"], pa.repeat(False, len(unedited)))
            wanted.add_all(_by_size(files.filter(~pc.field("unedited")), count))
        if not wanted.rows:
            return

        sizes = np.concatenate([np.unique(wanted.read(key)["size"]) for key in wanted.rows])
        for _, stored in map_buckets(
            results, _sources, results.buckets, lambda bucket: (sizes, unlisted.read(bucket))
        ):
            sources.add_all(_by_size(stored, count))
        for partition in sources.rows:
            self._recognise(wanted.read(partition), sources.read(partition))

    def _recognise(self, files: pa.Table, sources: pa.Table) -> None:
        files = files.filter(is_among(files["size"], sources["size"])).sort_by("path")
        sources = sources.sort_by([("absent", "ascending"), ("path", "ascending")])
        if self._roots:
            old, new = self._roots
            files = self._match(
                files, _relative_listing(files, new), sources, _relative_listing(sources, old)
            )
        hashed = sources.filter(sources["file_hash"].is_valid())
        # A file that failed has no hash. Nor, from format 1, has a video, a tar or a photo without faces.
        unhashed = sources.filter(sources["file_hash"].is_null())
        vanished = unhashed.filter(unhashed["vanished"])
        files = self._match(files, _name_and_stamp(files), vanished, _name_and_stamp(vanished))
        with_etags = pa.concat_tables([hashed, unhashed.filter(pc.field("state") == STATE_DONE)])
        with_etags = with_etags.filter(pc.match_substring_regex(with_etags["stamp"], _ETAG))
        files = self._match(
            files,
            joined(files["size"], files["stamp"]),
            with_etags,
            joined(with_etags["size"], with_etags["stamp"]),
        )

        is_likely = as_mask(files["known"]) | is_among(
            files["size"], hashed.filter(hashed["vanished"])["size"]
        )
        is_possible = is_among(files["size"], hashed["size"])
        may_be_copy = np.flatnonzero(is_possible & ~is_likely)
        is_possible[may_be_copy[self._copies_left :]] = False
        self._copies_left = max(0, self._copies_left - len(may_be_copy))
        if tables := list(self._with_hashes(files.filter(is_possible))):
            files = pa.concat_tables(tables).sort_by("path")
            self._match(files, files["file_hash"], hashed, hashed["file_hash"])

    def _match(
        self, files: pa.Table, keys: pa.ChunkedArray, sources: pa.Table, source_keys: pa.ChunkedArray
    ) -> pa.Table:
        """Records a move for each file that has the key of a source, and returns the other files.

        Identical files can have different face ids, as they all do in format 1. So a file takes its own rows
        if it can, and identical files that vanished are paired off in order with those that appeared. A copy
        takes the rows of a file with decisions, if there is one.
        """
        if not len(files) or not len(sources):
            return files
        vanished = np.flatnonzero(as_mask(sources["vanished"]))
        preferred = np.argsort(~is_among(sources["path"], self._decided_paths), kind="stable")
        places = pc.coalesce(
            pc.index_in(joined(keys, files["path"]), joined(source_keys, sources["path"])),
            pa.array(vanished, pa.int32()).take(
                pc.index_in(_numbered(keys), _numbered(source_keys.take(vanished)))
            ),
            pa.array(preferred, pa.int32()).take(pc.index_in(keys, source_keys.take(preferred))),
        )
        matched = sources.take(places.drop_null())
        self._add(files.filter(places.is_valid()), matched["path"], matched["absent"])
        return files.filter(places.is_null())

    def _add(self, files: pa.Table, sources: pa.ChunkedArray, is_absent: pa.ChunkedArray) -> None:
        moves = pa.table([*files.select(LISTED.names).columns, sources, is_absent], schema=MOVES)
        self.moves.add_all(self._results.split(moves, "source"))

    def _with_hashes(self, files: pa.Table) -> Iterator[pa.Table]:
        batches = [files[start : start + _FILES_A_TASK] for start in range(0, len(files), _FILES_A_TASK)]
        if batches and time.monotonic() < self._end:
            with closing(map_tasks(_hashed, batches, len(batches))) as hashed:
                for done, batch in enumerate(hashed, 1):
                    yield batch.filter(batch["file_hash"].is_valid())
                    if done < len(batches) and time.monotonic() >= self._end:
                        self.is_complete = False
                        return
        elif batches:
            self.is_complete = False


def moved_rows(results: Results, bucket: int, moves: pa.Table) -> pa.Table:
    """Returns the rows of the moves' sources, which are in this bucket, as rows of the listed files."""
    tables = []
    for absent in (False, True):
        wanted = moves.filter(pc.field("absent") == absent)
        rows = results.read(bucket, INDEXED_ROWS.names, wanted["source"], absent)
        bounds = run_bounds(rows["path"])
        files = pc.index_in(wanted["source"], rows["path"].take(bounds[:-1])).to_numpy()
        counts = np.diff(bounds)[files]
        owners = np.repeat(np.arange(len(wanted)), counts)
        rows = rows.take(bounds[files][owners] + np.arange(len(owners)) - (counts.cumsum() - counts)[owners])
        for name in LISTED.names:
            rows = with_column(rows, name, wanted[name].take(owners))
        tables.append(rows)
    return pa.concat_tables(tables)


def _sources(results: Results, bucket: int, sizes: np.ndarray, unlisted: pa.Table) -> pa.Table:
    tables = []
    for absent in (False, True):
        files = results.paths(bucket, absent)
        files = files.filter(np.isin(files["size"], sizes))
        flags = [np.full(len(files), absent), absent | is_among(files["path"], unlisted["path"])]
        tables.append(pa.table([*files.columns, *flags], schema=_SOURCES))
    return pa.concat_tables(tables)


def _hashed(files: pa.Table) -> pa.Table:
    hashes = map_threaded(file_hash, files["path"].to_pylist(), _READERS)
    return files.append_column("file_hash", pa.array(hashes, pa.string()))


def _by_size(files: pa.Table, partitions: int) -> Iterator[tuple[int, pa.Table]]:
    # Sizes are often multiples of a block, so their low bits alone would fill only a few partitions.
    return split_by_hash(files, files["size"].to_numpy() % 65_521, partitions)


def _relative_listing(files: pa.Table, root: str) -> pa.ChunkedArray:
    """A disk at a new mount point lists the same things below its root."""
    below = pc.replace_substring(files["path"], f"{root}/", "", max_replacements=1)
    return joined(below, files["size"], files["stamp"], files["ctime"])


def _name_and_stamp(files: pa.Table) -> pa.ChunkedArray:
    return joined(pc.replace_substring_regex(files["path"], r"^.*/", ""), files["size"], files["stamp"])


def _numbered(keys: pa.ChunkedArray) -> pa.ChunkedArray:
    """Adds to each key the number of equal keys before it."""
    ranks = [pc.rank(keys, tiebreaker=tiebreaker) for tiebreaker in ("first", "min")]
    return joined(keys, pc.subtract(*ranks))
