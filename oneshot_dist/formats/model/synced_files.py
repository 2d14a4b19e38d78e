"""Remembers the files that `people sync` has seen, so that it can tell what is new, moved or gone.

The record lies outside the model's versions, and never says who is enrolled. A rollback therefore cannot
make it wrong, and a file that was only moved needs no new version.
"""

from dataclasses import asdict, dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.tables import write_table

SYNC_FOLDER = "synced"
_FILE = f"{SYNC_FOLDER}/files.parquet"


@dataclass
class SyncedFile:
    source: str = ""  # the folder or CSV that listed it
    path: str = ""
    label: str = ""  # the name of its person's folder, or their name in the CSV
    size: int = 0
    stamp: str = ""
    content: str = ""  # a hash of its bytes
    photo_id: str | None = None  # None if no face could be cropped
    person_id: str | None = None
    was_added: bool = False  # whether the photo had been added from elsewhere before this source listed it
    problem: str | None = None  # why it was skipped
    tried_with: str | None = None  # a fingerprint of all that its being passed over depended on


def read_synced_files(root: Location) -> list[SyncedFile]:
    """Returns the record. The caller must hold the right to change the model."""
    if not (file := root / _FILE).is_file():
        return []
    try:
        return [SyncedFile(**row) for row in pq.ParquetFile(pa.BufferReader(file.read())).read().to_pylist()]
    except (pa.ArrowException, TypeError) as error:
        raise OneShotError(
            f"{file}: damaged ({error}); delete it, and the next sync makes it again"
        ) from None


def write_synced_files(root: Location, files: list[SyncedFile]) -> None:
    write_table(root, _FILE, pa.Table.from_pylist(list(map(asdict, files))))


def scrub_synced_files(tombstones: Tombstones) -> None:
    """Leaves only a hash of each file of an erased person, by which it is refused under any name."""
    if not (files := read_synced_files(tombstones.root)):
        return
    erased, kept = tombstones.ids, []
    for file, tombstone in zip(files, tombstones.of_names(file.label for file in files), strict=True):
        if file.person_id in erased:
            kept.append(SyncedFile(content=file.content, person_id=file.person_id))
        elif not tombstone:
            if file.photo_id:  # The reason for skipping a usable photo may name the erased person.
                file.problem = file.tried_with = None
            kept.append(file)
    write_synced_files(tombstones.root, kept)
