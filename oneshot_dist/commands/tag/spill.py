"""Holds a table of any length on the local disk, in numbered partitions that are read one at a time."""

import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.files.metadata.sidecars import describe_sidecars, family
from oneshot_dist.files.tars import TAR_SUFFIXES
from oneshot_dist.formats.results.columns import LISTED, path_hashes, split_by_hash
from oneshot_dist.formats.tables import with_column

_LISTING_PARTITIONS = 256  # Bucket counts are powers of two, so any count up to this divides it.
_HASHED = LISTED.append(pa.field("hash", pa.uint32()))
_TAR = f"({'|'.join(map(re.escape, TAR_SUFFIXES))})$"
_FAMILY_PARTITIONS = 64
_BYTES_AN_IMAGE = 32 << 10
_ROWS_A_SPLIT = 400_000  # Each split writes to every partition, so fewer and larger ones are faster.


class Spill:
    def __init__(self, scratch: Path, schema: pa.Schema) -> None:
        self._folder, self._schema = Path(tempfile.mkdtemp(dir=scratch)), schema
        self._empty = schema.empty_table()
        self.rows: Counter[int] = Counter()  # in each partition that has any

    def add(self, partition: int, table: pa.Table) -> None:
        if not len(table):
            return
        if table.schema != self._schema:
            table = table.select(self._schema.names).cast(self._schema)
        # No file is held open, since there may be more partitions than a process may have open files.
        with (self._folder / str(partition)).open("ab") as stream:
            if partition not in self.rows:
                stream.write(self._schema.serialize())
            for batch in table.to_batches():
                stream.write(batch.serialize())
        self.rows[partition] += len(table)

    def add_all(self, groups: Iterable[tuple[int, pa.Table]]) -> None:
        for partition, table in groups:
            self.add(partition, table)

    def delete(self) -> None:
        shutil.rmtree(self._folder)

    def read(self, partition: int) -> pa.Table:
        if partition not in self.rows:
            return self._empty
        with pa.OSFile(str(self._folder / str(partition))) as file:
            return pa.ipc.open_stream(file).read_all().combine_chunks()


class Listing:
    """A corpus's files, which can be read by bucket however many buckets they turn out to need."""

    def __init__(
        self, scratch: Path, list_files: Callable[[Callable[[pa.Table], None]], Iterable[pa.Table]]
    ) -> None:
        """`list_files` yields the files, and passes the sidecars among them to its argument."""
        self._spill, sidecars = Spill(scratch, _HASHED), Spill(scratch, LISTED)
        tables = list_files(lambda found: sidecars.add_all(_by_family(found)))
        self.extra_columns: dict[str, None] = {}  # in the order in which they were first seen
        self.images = 0  # an estimate, in which a tar counts for the images that it may hold
        for files in _joined_up(tables):
            is_tar = pc.match_substring_regex(files["path"], _TAR, ignore_case=True)
            self.images += (
                len(files) + pc.sum(files["size"].filter(is_tar), min_count=0).as_py() // _BYTES_AN_IMAGE
            )
            hashes = path_hashes(files["path"])
            self._spill.add_all(
                split_by_hash(files.append_column("hash", [hashes]), hashes, _LISTING_PARTITIONS)
            )
            for extras in files["extras"].chunks:
                self.extra_columns |= dict.fromkeys(extras.keys.unique().to_pylist())
        self.files = self._spill.rows.total()
        if sidecars.rows:
            self._add_sidecars(scratch, sidecars)

    def _add_sidecars(self, scratch: Path, sidecars: Spill) -> None:
        """Joins files to their sidecars a partition at a time, since a listing comes in no order."""
        families = Spill(scratch, _HASHED)
        for files in _joined_up(map(self._spill.read, self._spill.rows)):
            families.add_all(_by_family(files))
        self._spill.delete()
        self._spill = Spill(scratch, _HASHED)

        def described(partition: int) -> pa.Table:
            files = families.read(partition)
            if partition not in sidecars.rows:
                return files
            return with_column(files, "sidecars", describe_sidecars(files["path"], sidecars.read(partition)))

        for files in _joined_up(map(described, families.rows)):
            self._spill.add_all(split_by_hash(files, files["hash"].to_numpy(), _LISTING_PARTITIONS))
        families.delete()

    def read(self, bucket: int, buckets: int) -> pa.Table:
        """Returns a bucket's files, with the `hash` of each one's path."""
        partitions = range(bucket % _LISTING_PARTITIONS, _LISTING_PARTITIONS, buckets)
        files = pa.concat_tables(map(self._spill.read, partitions))
        return (
            files
            if buckets <= _LISTING_PARTITIONS
            else files.filter(files["hash"].to_numpy() % buckets == bucket)
        )


def _by_family(files: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    return split_by_hash(files, path_hashes(family(files["path"])), _FAMILY_PARTITIONS)


def _joined_up(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        if sum(map(len, waiting)) >= _ROWS_A_SPLIT:
            yield pa.concat_tables(waiting)
            waiting = []
    if waiting:
        yield pa.concat_tables(waiting)
