"""Stores a model's class rows in chunks. Every classifier has a separate file, and reads only that one."""

from typing import NamedTuple

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.records import StoredFile

CHUNK_ROWS = 1 << 16

_FILES = {
    "weights": ("weights",),
    "centres": ("centres", "offsets"),
    "tuples": ("tuple_vectors", "tuple_baselines"),
    "photos": ("photo_vectors", "photo_counts"),
}


class ClassArrays(NamedTuple):
    """The arrays that describe a range of consecutive classes."""

    weights: np.ndarray  # float32 [classes, dims]: the MLR
    centres: np.ndarray  # float16 [classes, dims]: the direction of each person's mean feature
    offsets: np.ndarray  # float32 [classes]: subtracted from the cosine with the centre to give the score
    tuple_vectors: np.ndarray  # uint8 [classes, vectors, dims]
    tuple_baselines: np.ndarray  # float32 [classes]: mean n-tuple distance from other people
    photo_vectors: np.ndarray  # uint8 [photos, dims], class after class, for KNN
    photo_counts: np.ndarray  # int64 [classes]


class Chunk(BaseModel):
    """The stored files of `rows` consecutive classes, starting at class `first`."""

    files: dict[str, StoredFile]
    first: int
    rows: int

    @classmethod
    def write(cls, root: Location, folder: str, first: int, arrays: ClassArrays) -> Chunk:
        files = {
            file: StoredFile.write(
                root,
                f"{folder}/{file}-{first:09d}.safetensors",
                safetensors.numpy.save({name: getattr(arrays, name) for name in names}),
            )
            for file, names in _FILES.items()
        }
        return cls(files=files, first=first, rows=len(arrays.weights))

    def read_file(self, root: Location, file: str) -> list[np.ndarray]:
        arrays = safetensors.numpy.load(self.files[file].read(root))
        return [arrays[name] for name in _FILES[file]]

    def read(self, root: Location) -> ClassArrays:
        return ClassArrays(*(array for file in _FILES for array in self.read_file(root, file)))
