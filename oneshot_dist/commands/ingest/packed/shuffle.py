"""The two Ray Data workers that shuffle a packed set, which is often sorted by person, through storage.

The first assigns each piece's samples to random groups, in spill files. The second gathers one
group from every spill and writes it as shards. Each keeps a bounded number of bytes in memory.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from oneshot_dist.commands.ingest.folder import SHARD_PHOTOS, SPILLS, Written, task_record
from oneshot_dist.commands.ingest.packed.pieces import PIECE_BYTES, Piece
from oneshot_dist.commands.ingest.packed.sample import Sample
from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.files.images import decode_photo
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import Record, StoredFile
from oneshot_dist.formats.shards.shard_set import STRANGER, ShardWriter
from oneshot_dist.formats.tables import read_table, write_table

_SPILL = pa.schema({"key": pa.int64(), "origin": pa.string(), "label": pa.int64(), "image": pa.binary()})


class Spilled(Record):
    """Records the spill files that were written for one piece."""

    FORMAT = "oneshot-ingest-spill"

    files: list[str]
    labels: StoredFile  # the piece's distinct labels
    records: int  # headers included


class Spiller:
    """Writes a piece's samples to spill files, each of which has one record batch for every group."""

    def __init__(self, resources: WorkerResources, root: Location, groups: int) -> None:
        self._root, self._groups = root, groups

    def __call__(self, work: pa.Table) -> pa.Table:
        for task in work.to_pylist():
            self._spill_piece(task.pop("number"), Piece(**task))
        return work.select(["number"])

    def _spill_piece(self, number: int, piece: Piece) -> None:
        rng, labels = np.random.default_rng([number, 0]), np.zeros(0, np.int64)
        files: list[str] = []
        records = 0
        for batch in _bounded_batches(piece.read()):
            rows = [(number << 32 | records + at, *sample) for at, sample in enumerate(batch) if sample]
            records += len(batch)
            if rows:
                table = pa.table(list(map(list, zip(*rows, strict=True))), schema=_SPILL)
                labels = np.union1d(labels, table["label"].to_numpy())
                files.append(f"{SPILLS}/{number}-{len(files)}.arrow")
                self._write(files[-1], table, rng.integers(self._groups, size=len(table)))
        stored = write_table(self._root, f"{SPILLS}/{number}.parquet", pa.table({"label": labels}))
        spilled = Spilled(files=files, labels=stored, records=records)
        task_record(self._root, SPILLS, number).write(spilled.to_bytes())

    def _write(self, path: str, table: pa.Table, groups: np.ndarray) -> None:
        batch = table.take(groups.argsort()).combine_chunks().to_batches()[0]
        counts = np.bincount(groups, minlength=self._groups)
        with (self._root / path).writing() as stream, pa.ipc.new_file(stream, _SPILL) as spill:
            for end, count in zip(counts.cumsum(), counts, strict=True):
                spill.write_batch(batch.slice(end - count, count))


def _bounded_batches(samples: Iterator[Sample | None]) -> Iterator[list[Sample | None]]:
    """Groups the samples into lists that fit in memory, however long the piece is."""
    batch, size = [], 0
    for sample in samples:
        batch.append(sample)
        size += 512 + (len(sample.image) if sample else 0)  # Python's objects count too
        if size > 2 * PIECE_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


class Gatherer:
    """Collects one group's samples from all the spill files, shuffles them and writes them as shards."""

    def __init__(
        self,
        resources: WorkerResources,
        root: Location,
        spills: list[str],
        labels: StoredFile,
        crop_size: int,
    ) -> None:
        self._root, self._spills, self._crop_size = root, spills, crop_size
        self._labels = read_table(root, labels)["label"].to_numpy()

    def __call__(self, work: pa.Table) -> pa.Table:
        for group in work["number"].to_pylist():
            samples = pa.Table.from_batches([self._read(spill, group) for spill in self._spills], _SPILL)
            order, size = np.random.default_rng([group, 1]).permutation(len(samples)), SHARD_PHOTOS[-1]
            shards = []
            for start in range(0, len(order), size):
                writer = self._fill(samples.take(order[start : start + size]))
                shards.append(writer.finish(self._root, f"{group:06d}-{start // size:03d}"))
            task_record(self._root, "index", group).write(Written(shards=shards).to_bytes())
        return work

    def _read(self, spill: str, group: int) -> pa.RecordBatch:
        with (self._root / spill).open(read_ahead=False) as stream:
            return pa.ipc.open_file(stream).get_batch(group)

    def _fill(self, samples: pa.Table) -> ShardWriter:
        writer, source_labels = ShardWriter(), samples["label"].to_numpy()
        labels = np.where(source_labels == STRANGER, STRANGER, np.searchsorted(self._labels, source_labels))
        for sample, label in zip(samples.to_pylist(), labels.tolist(), strict=True):
            try:
                self._check(sample["image"])
                writer.add(sample["key"], label, sample["origin"], sample["image"])
            except BadImageError as error:
                writer.skip(sample["key"], label, sample["origin"], error.status, error.detail)
        return writer

    def _check(self, image: bytes) -> None:
        """Refuses an image that training could not use, since its bytes are stored without conversion."""
        height, width, _ = decode_photo(image).shape
        if not image.startswith((b"\xff\xd8", b"\x89PNG", b"RIFF")):
            raise BadImageError("unsupported", "a packed crop must be JPEG, PNG or WebP")
        if not height == width == self._crop_size:
            raise BadImageError("wrong_size", f"it is {width} x {height}, and --size is {self._crop_size}")
