"""MODEL: numbered versions, each with all that is needed to name a face."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import safetensors.numpy
from pydantic import BaseModel

from oneshot_dist.errors import OneShotError
from oneshot_dist.spec import Network
from oneshot_dist.storage import Location
from oneshot_dist.store.records import CommitLog, Record, StoredFile
from oneshot_dist.store.tables import read_table

CHUNK_ROWS = 1 << 16

# Row number is class.
PEOPLE = pa.schema(
    {"person_id": pa.string(), "name": pa.string(), "photos": pa.int32(), "low_shot": pa.bool_()}
)
REFERENCES = pa.schema({"row": pa.int64(), "jpeg": pa.binary()})


class OnnxFile(BaseModel):
    kind: Literal["onnx"] = "onnx"
    file: StoredFile
    pixels: str


class Backbone(BaseModel):
    kind: Literal["backbone"] = "backbone"
    file: StoredFile
    network: Network
    crop_size: int


class ClassArrays(NamedTuple):
    """What is known of some consecutive classes."""

    weights: np.ndarray  # float32 [classes, dims]: the MLR
    centres: np.ndarray  # float16 [classes, dims]: the direction of each person's mean feature
    tuple_vectors: np.ndarray  # uint8 [classes, vectors, dims]
    tuple_baselines: np.ndarray  # float32 [classes]: mean n-tuple distance from other people


class Chunk(BaseModel):
    file: StoredFile
    first: int
    rows: int

    @classmethod
    def write(cls, root: Location, folder: str, first: int, arrays: ClassArrays) -> "Chunk":
        data = safetensors.numpy.save(arrays._asdict())
        file = StoredFile.write(root, f"{folder}/classes-{first:09d}.safetensors", data)
        return cls(file=file, first=first, rows=len(arrays.weights))

    def read(self, root: Location) -> ClassArrays:
        return ClassArrays(**safetensors.numpy.load(self.file.read(root)))


class Threshold(BaseModel):
    value: float | None  # None names nobody
    basis: str  # how it was set, in words


class ModelManifest(Record):
    FORMAT = "oneshot-model"

    id: str  # unique to this version, where its number is unique only in its folder
    fingerprint: str  # of the shards and settings that it was trained from
    crop_size: int
    detector: StoredFile | None
    embedder: OnnxFile | Backbone
    dims: int
    people: StoredFile
    references: list[StoredFile]
    chunks: list[Chunk]
    tuple_positions: list[list[int]]
    threshold: Threshold
    shards: str
    shards_fingerprint: str
    spec: dict[str, Any]
    summary: dict[str, Any]


@dataclass(frozen=True)
class Model:
    """One version. It never changes, so a job that holds it is not disturbed by later ones."""

    root: Location
    version: int
    manifest: ModelManifest

    @classmethod
    def latest(cls, root: Location) -> "Model | None":
        version, manifest = CommitLog(root, ModelManifest).latest()
        return cls(root, version, manifest) if manifest else None

    @classmethod
    def open(cls, root: Location) -> "Model":
        if model := cls.latest(root):
            return model
        raise OneShotError(f"{root}: no model here; `oneshot train` writes one")

    @classmethod
    def commit(cls, root: Location, manifest: ModelManifest) -> "Model":
        log = CommitLog(root, ModelManifest)
        version = log.latest()[0] + 1
        while True:
            try:
                log.commit(version, manifest)
                return cls(root, version, manifest)
            except FileExistsError:  # another training ended first; both are kept
                version += 1

    @property
    def classes(self) -> int:
        return sum(chunk.rows for chunk in self.manifest.chunks)

    def people(self, columns: list[str] | None = None) -> pa.Table:
        return read_table(self.root, self.manifest.people, columns)
