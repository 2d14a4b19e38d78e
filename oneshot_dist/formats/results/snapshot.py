"""Reads and changes RESULTS, which holds what was found in a corpus as Parquet files under a commit log."""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.commit_log import CommitLog
from oneshot_dist.formats.records import StoredFile
from oneshot_dist.formats.results.columns import (
    DECISIONS,
    GONE,
    INDEXED_ROWS,
    PATHS,
    ROWS,
    STATE_GONE,
    conformed,
    is_among,
    path_hashes,
    split_by_hash,
)
from oneshot_dist.formats.results.manifest import Changes, Part, ResultsManifest
from oneshot_dist.formats.results.parts import current_masks, read_part, write_file, write_part
from oneshot_dist.formats.tables import Column, read_table


class PartPaths(NamedTuple):
    """A part with its paths table."""

    part: Part
    files: pa.Table
    is_current: np.ndarray  # for each file, whether no later part replaces it

    def of_rows(self, values: np.ndarray) -> np.ndarray:
        """Repeats a value of each file for all that file's rows."""
        return np.repeat(values, self.files["rows"].to_numpy())


class Results:
    """The results as of one commit. Changes to `manifest` count only once a `Run` commits them."""

    def __init__(self, root: Location, number: int, manifest: ResultsManifest) -> None:
        self.root, self.number, self.manifest = root, number, manifest

    @classmethod
    def latest(cls, root: Location) -> Results:
        """Returns the latest commit, or empty results if there is none."""
        number, manifest = CommitLog(root, ResultsManifest).latest()
        return cls(root, number, manifest or ResultsManifest())

    @classmethod
    def open(cls, root: Location) -> Results:
        """Returns the latest commit, and refuses a folder that holds no results."""
        if (results := cls.latest(root)).manifest.namings:
            return results
        raise OneShotError(f"{root}: no results here; `oneshot tag` writes them")

    def copy(self) -> Results:
        """Returns the results as they now stand, unaffected by later changes."""
        return Results(self.root, self.number, self.manifest.model_copy(deep=True))

    @property
    def buckets(self) -> range:
        return range(len(self.manifest.buckets))

    def split(self, table: pa.Table, column: str = "path") -> Iterator[tuple[int, pa.Table]]:
        """Groups the rows of a table by the bucket of their path, leaving out buckets that get none."""
        return split_by_hash(table, path_hashes(table[column]), len(self.buckets))

    def read(
        self, bucket: int, columns: list[str] | None = None, paths: Column | None = None, absent: bool = False
    ) -> pa.Table:
        """Returns a bucket's current rows, or with `absent` those of its retracted files.

        `columns` must include `path` and `status`. If `paths` is given, only those files' rows are returned.
        """
        rows = self.read_parts(self._parts(bucket, absent), columns or ROWS.names, paths)
        is_gone = is_among(rows["status"], [GONE])
        return rows.filter(~is_gone) if is_gone.any() else rows

    def read_parts(self, parts: Sequence[Part], columns: list[str], paths: Column | None = None) -> pa.Table:
        """Returns the latest rows that these parts have of each file, even if they say that it is gone."""
        tables = [INDEXED_ROWS.empty_table().select(columns)]
        for part in parts if paths is None or len(paths) else ():
            rows = read_part(self.root, part, columns)
            tables.append(rows if paths is None else rows.filter(is_among(rows["path"], paths)))
        masks = current_masks([rows["path"] for rows in tables[1:]])
        current = (
            rows if mask.all() else rows.filter(mask) for rows, mask in zip(tables[1:], masks, strict=True)
        )
        return pa.concat_tables([tables[0], *current])

    def paths(self, bucket: int, absent: bool = False) -> pa.Table:
        """Returns the paths table of a bucket's current files, or with `absent` of its retracted ones."""
        tables = [part.files.filter(part.is_current) for part in self.part_paths(bucket, absent)]
        files = pa.concat_tables([PATHS.empty_table(), *tables])
        return files.filter(pc.not_equal(files["state"], STATE_GONE))

    def part_paths(self, bucket: int, absent: bool = False) -> list[PartPaths]:
        """Only a `Run` may call this, since it needs results that have been migrated."""
        parts = self._parts(bucket, absent)
        tables = [conformed(read_table(self.root, part.paths), PATHS) for part in parts if part.paths]
        return list(
            map(PartPaths, parts, tables, current_masks([files["path"] for files in tables]), strict=True)
        )

    def decisions(self) -> pa.Table:
        stored = self.manifest.decisions
        return conformed(read_table(self.root, stored), DECISIONS) if stored else DECISIONS.empty_table()

    def append(self, bucket: int, rows: pa.Table) -> None:
        """Adds rows, which replace any older rows of the same files."""
        if len(rows):
            self.manifest.buckets[bucket].parts.append(write_part(self.root, rows))

    def replace(self, bucket: int, rows: pa.Table) -> None:
        self.manifest.buckets[bucket].parts = []
        self.append(bucket, rows)

    def note(self, notes: pa.Table) -> None:
        """Adds notes from `differences` to the changes feed. The first run keeps none."""
        if len(notes) and self.manifest.run > 1:
            file = self.write("changes", notes)
            self.manifest.changes.append(
                Changes(run=self.manifest.run, file=file, rows=len(notes), made=time.time())
            )

    def write(self, kind: str, table: pa.Table) -> StoredFile:
        return write_file(self.root, kind, table)

    def _parts(self, bucket: int, absent: bool) -> Sequence[Part]:
        stored = self.manifest.buckets[bucket]
        return stored.absent if absent else stored.parts
