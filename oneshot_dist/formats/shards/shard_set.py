"""A set of shards: WebDataset tars of aligned crops, each with an index, and a table of the people."""

import io
import sys
import tarfile
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import Record, StoredFile
from oneshot_dist.formats.tables import read_table, write_table

STRANGER = -1
MANIFEST = "shards.json"
_SUFFIXES = {b"\xff\xd8": "jpg", b"\x89P": "png", b"RI": "webp"}  # by how the image starts

# A row for each photo given to ingest. Only those whose status is "ok" are in the tar.
INDEX = pa.schema(
    {
        "key": pa.int64(),
        "label": pa.int32(),
        "path": pa.string(),
        "status": pa.string(),
        "detail": pa.string(),
        "offset": pa.int64(),
        "size": pa.int32(),
    }
)
# Row number is label. `reference` is the key of the person's first crop, or -1.
PEOPLE = pa.schema(
    {"name": pa.string(), "photos": pa.int32(), "skipped": pa.int32(), "reference": pa.int64()}
)


class Shard(BaseModel):
    tar: StoredFile
    index: StoredFile
    images: int

    def read_index(self, root: Location, columns: list[str]) -> pa.Table:
        """Returns the rows that have a crop, in tar order."""
        index = read_table(root, self.index, [*columns, "status"])
        return index.filter(pc.field("status") == "ok").select(columns)


class ShardsManifest(Record):
    FORMAT = "oneshot-shards"

    fingerprint: str
    crop_size: int
    detector: StoredFile | None
    people: StoredFile
    shards: list[Shard]
    images: int
    skipped: int


@dataclass(frozen=True)
class Shards:
    root: Location
    manifest: ShardsManifest

    @classmethod
    def open(cls, root: Location) -> Shards:
        if not (root / MANIFEST).is_file():
            raise OneShotError(f"{root}: no finished shards here; `oneshot ingest` writes them")
        return cls(root, ShardsManifest.load(root / MANIFEST))

    def read_detector(self) -> bytes | None:
        return self.manifest.detector.read(self.root) if self.manifest.detector else None

    def people(self) -> pa.Table:
        return read_table(self.root, self.manifest.people)


class ShardWriter:
    """Builds one shard and its index in memory."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        self._tar = _webdataset_writer().TarWriter(self._buffer, user="", group="", encoder=False, mtime=0)
        self._rows: list[dict[str, object]] = []
        self._images = 0

    def add(self, key: int, label: int, path: str, image: bytes) -> None:
        self._tar.write({"__key__": f"{key:09d}", "cls": b"%d" % label, _SUFFIXES[image[:2]]: image})
        # A sample's parts are written in order of suffix, so the image is last, padded to whole blocks.
        offset = self._tar.tarstream.offset - len(image) - -len(image) % tarfile.BLOCKSIZE
        self._images += 1
        self._rows.append(
            {"key": key, "label": label, "path": path, "status": "ok", "offset": offset, "size": len(image)}
        )

    def skip(self, key: int, label: int, path: str, status: str, detail: str) -> None:
        self._rows.append({"key": key, "label": label, "path": path, "status": status, "detail": detail})

    def finish(self, root: Location, name: str) -> Shard:
        self._tar.close()
        return Shard(
            tar=StoredFile.write(root, f"shard-{name}.tar", self._buffer.getvalue()),
            index=write_table(root, f"index/{name}.parquet", pa.Table.from_pylist(self._rows, INDEX)),
            images=self._images,
        )


def _webdataset_writer() -> Any:
    """Imports webdataset's writer alone, under another package name.

    The package's `__init__` imports torch, which would double the time of a small ingest or of an erase.
    """
    package = ModuleType("_webdataset")
    package.__path__ = find_spec("webdataset").submodule_search_locations  # type: ignore[assignment, union-attr]
    sys.modules.setdefault(package.__name__, package)
    return import_module("_webdataset.writer")


def slice_crops(tar: bytes, index: pa.Table) -> list[memoryview]:
    """Returns the images of the index's rows, without parsing the tar."""
    spans = zip(index["offset"].to_pylist(), index["size"].to_pylist(), strict=True)
    whole = memoryview(tar)
    return [whole[offset : offset + size] for offset, size in spans]
