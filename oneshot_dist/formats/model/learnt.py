"""What a model has learnt from an archive. It lies over the class rows, which hold only labelled photos."""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.classes import Chunk, ClassArrays
from oneshot_dist.formats.records import StoredFile
from oneshot_dist.formats.tables import read_table, write_table

# A view is a face in an archive that a person has been learnt from.
VIEWS = pa.schema(
    {
        "person_id": pa.string(),
        "row": pa.int64(),  # the person's class
        "face_id": pa.string(),
        "results": pa.string(),  # the id of the results that it came from, which alone may drop it
        "confirmed": pa.bool_(),  # whether a human named the face, rather than the model
        "rejected": pa.bool_(),  # whether a human said that it is not them, so that no archive may add it
        "vector": pa.binary(),  # as in the index; null if the face is not used
    }
)
# These are the classes that have views, in order. The revision differs whenever the class's views do.
LEARNT_CLASSES = pa.schema({"row": pa.int64(), "revision": pa.string()})


class Learnt(BaseModel):
    views: StoredFile
    classes: StoredFile
    arrays: Chunk  # has a row for each of those classes, which takes the place of the class's own

    @classmethod
    def write(
        cls, root: Location, folder: str, views: pa.Table, classes: pa.Table, arrays: ClassArrays
    ) -> Learnt:
        return cls(
            views=write_table(root, f"{folder}/views.parquet", views),
            classes=write_table(root, f"{folder}/learnt.parquet", classes),
            arrays=Chunk.write(root, folder, 0, arrays),
        )

    def files(self) -> list[StoredFile]:
        return [self.views, self.classes, *self.arrays.files.values()]


class Overlay:
    """Reads learnt rows once, and puts them in the place of their classes' own."""

    def __init__(self, root: Location, learnt: Learnt) -> None:
        self._root, self._arrays = root, learnt.arrays
        self.classes = read_table(root, learnt.classes)
        self._files: dict[str, list[np.ndarray]] = {}

    def apply(self, chunk: Chunk, file: str, arrays: list[np.ndarray]) -> None:
        """Changes the arrays that were read from one of a chunk's files."""
        rows = self.classes["row"].to_numpy() - chunk.first
        if (is_here := (rows >= 0) & (rows < chunk.rows)).any():
            if file not in self._files:
                self._files[file] = self._arrays.read_file(self._root, file)
            for array, learnt in zip(arrays, self._files[file], strict=True):
                array[rows[is_here]] = learnt[is_here]
