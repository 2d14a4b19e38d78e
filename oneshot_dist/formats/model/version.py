"""Reads and commits the numbered versions of a MODEL. A version has all that is needed to name a face."""

import contextlib
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.commit_log import CommitLog
from oneshot_dist.formats.lease import Claim, claimed_in_turn
from oneshot_dist.formats.model.classes import CHUNK_ROWS, Chunk
from oneshot_dist.formats.model.embedders import Backbone, OnnxFile
from oneshot_dist.formats.model.learnt import VIEWS, Learnt, Overlay
from oneshot_dist.formats.model.relocation import is_same_place
from oneshot_dist.formats.model.removals import Removal
from oneshot_dist.formats.model.scoring import Scoring
from oneshot_dist.formats.model.threshold import Threshold
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.uses import Kind, Place, Uses
from oneshot_dist.formats.records import Record, StoredFile, fingerprint
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import Column, look_up, read_table, with_column, write_table

_READERS = 4

# A row's number is its class.
PEOPLE = pa.schema(
    {
        "person_id": pa.string(),
        "name": pa.string(),
        "photos": pa.int32(),
        "low_shot": pa.bool_(),
        "seen": pa.bool_(),  # whether the embedder was trained on this person
        "enrolment": pa.string(),  # differs whenever the person's vectors do
        "labels": pa.list_(pa.string()),  # their names in shards
        "wikidata": pa.string(),
        "source": pa.string(),
    }
)
ENROLLED = pa.schema({"person_id": pa.string(), "jpeg": pa.binary(), "source": pa.string()})
REFERENCES = pa.schema({"row": pa.int64(), "jpeg": pa.binary()})


class ModelManifest(Record):
    FORMAT = "oneshot-model"
    FORMAT_VERSION = 2

    id: str  # This identifies the training. Scores from different trainings cannot be compared.
    gallery: str  # Versions with the same gallery give a face the same matches.
    change: str  # what made this version, with no name in it
    made: float
    fingerprint: str  # a hash of the shards and settings that it was trained from
    crop_size: int
    detector: StoredFile | None
    embedder: OnnxFile | Backbone
    dims: int
    people: list[StoredFile]
    references: list[StoredFile]
    chunks: list[Chunk]
    scoring: Scoring
    threshold: Threshold
    shards: str
    shards_fingerprint: str
    spec: dict[str, Any]  # the settings of its training, under the names that they had then
    summary: dict[str, Any]
    retired: list[int] = []  # classes that a later one has replaced, or that were erased
    removed: list[Removal] = []  # people and photos that a training must leave out
    merged: dict[str, str] = {}  # from the id of a merged person to the id that replaces it
    aliases: dict[str, list[str]] = {}  # by person id, the other names that they go by
    enrolled: list[StoredFile] = []  # crops that were added by hand
    learnt: Learnt | None = None  # views from an archive
    erased: list[str] = []  # the ids of people of whom nothing is left in this version

    @property
    def embedder_id(self) -> str:
        return fingerprint(self.embedder.model_dump())

    def files(self) -> list[StoredFile]:
        files = [self.detector, self.embedder.file, *self.people, *self.references, *self.enrolled]
        files += [file for chunk in self.chunks for file in chunk.files.values()]
        return [file for file in files if file] + (self.learnt.files() if self.learnt else [])


@dataclass(frozen=True)
class Model:
    """One version of a model. It never changes, so later versions do not disturb a job that holds it."""

    root: Location
    version: int
    manifest: ModelManifest

    @classmethod
    def latest(cls, root: Location) -> Model | None:
        version, manifest = CommitLog(root, ModelManifest).latest()
        return cls(root, version, manifest) if manifest else None

    @classmethod
    def open(cls, root: Location, version: int | None = None) -> Model:
        log = CommitLog(root, ModelManifest)
        if not (numbers := log.numbers()):
            raise OneShotError(f"{root}: no model here; `oneshot train` writes one")
        if version and version not in numbers:
            raise OneShotError(f"{root}: has no version {version}; its latest is {numbers[-1]}")
        return cls(root, version or numbers[-1], log.load(version or numbers[-1]))

    @classmethod
    def versions(cls, root: Location) -> Iterator[Model]:
        log = CommitLog(root, ModelManifest)
        numbers = log.numbers()
        return (cls(root, *commit) for commit in zip(numbers, map_threaded(log.load, numbers), strict=True))

    @classmethod
    def commit(cls, root: Location, make: Callable[[Model | None], ModelManifest]) -> Model:
        """Waits for any other change to end, and commits the manifest that `make` gives for the latest.

        If that manifest equals the latest version's, no version is added.
        """
        with changing(root) as claim:
            Tombstones.read(root).require_finished()
            return cls.commit_claimed(root, make, claim)

    @classmethod
    def commit_claimed(
        cls, root: Location, make: Callable[[Model | None], ModelManifest], claim: Claim
    ) -> Model:
        """Commits as `commit` does, for a caller that is already inside `changing`.

        If a writer that had stalled takes the version number first, `make` is called again.
        """
        while True:
            latest = cls.latest(root)
            manifest, version = make(latest), latest.version + 1 if latest else 1
            if latest and manifest == latest.manifest:
                return latest
            manifest = manifest.model_copy(update={"made": time.time()})
            claim.require_held()
            with contextlib.suppress(FileExistsError):
                CommitLog(root, ModelManifest).commit(version, manifest)
                return cls(root, version, manifest)

    @classmethod
    def revise(cls, root: Location, make: Callable[[Model], ModelManifest]) -> Model:
        """Commits a change to a model that must already exist."""
        cls.open(root)  # This fails before a claim is written into a folder that holds no model.
        return cls.commit(root, lambda latest: make(latest or cls.open(root)))

    def draft(self, change: str, **fields: Any) -> Model:
        """Returns an uncommitted copy with these manifest fields, or this version if they change nothing."""
        manifest = self.manifest.model_copy(update=fields)
        if manifest == self.manifest:
            return self
        return Model(self.root, self.version, manifest.model_copy(update={"change": change}))

    def require_people(self) -> None:
        if not self.is_active.any():
            raise OneShotError(f"{self.root}: everyone in it has been erased or removed")

    def require_unerased(self) -> None:
        """Refuses a version that still has an erased person, so that its job writes nothing more."""
        tombstones = Tombstones.read(self.root)
        if tombstones.ids - set(self.manifest.erased):
            if tombstones.ids - set(Model.open(self.root).manifest.erased):
                tombstones.require_finished()  # Running the job again would not help.
            raise OneShotError(f"{self.root}: someone was erased since this began; run it again")

    @cached_property
    def history_id(self) -> str:
        """The id of the first training, which all versions of a model share, and so do copies of it."""
        return Model.open(self.root, 1).manifest.id

    def has_copy_at(self, place: Location) -> bool:
        """Returns whether another folder holds a model with the same history."""
        log = CommitLog(place, ModelManifest)
        if is_same_place(place, self.root) or not (place / "versions").is_folder() or 1 not in log.numbers():
            return False
        return log.load(1).id == self.history_id

    def require_own_results(self, results: Results) -> None:
        """Refuses results that another model made, or that belong to another copy of this one."""
        Uses(self, "results").require_allowed(results)

    def record_use(self, kind: Kind, place: Location) -> None:
        """Records shards or results, so that an erase finds them. Another model's results are refused."""
        if kind == "results":
            self.require_own_results(Results.latest(place))
        Uses(self, kind).record(place)

    def training_shards(self) -> Place:
        """Returns where the shards that this version was trained on are now."""
        return Uses(self, "shards").locate(Location(self.manifest.shards))

    def read_detector(self) -> bytes | None:
        return self.manifest.detector.read(self.root) if self.manifest.detector else None

    @property
    def classes(self) -> int:
        return sum(chunk.rows for chunk in self.manifest.chunks)

    def people(self, columns: list[str] | None = None) -> pa.Table:
        """Returns a row for every class, retired ones included."""
        names = columns or PEOPLE.names
        if unread := [name for name in names if name not in self._columns]:
            read = pa.concat_tables(read_table(self.root, file, unread) for file in self.manifest.people)
            self._columns.update(zip(unread, read.columns, strict=True))
        table = pa.table([self._columns[name] for name in names], names)
        return table.cast(pa.schema(map(PEOPLE.field, names)))

    def person(self, row: int) -> dict[str, Any]:
        return self.people()[row : row + 1].to_pylist()[0]

    def rows_of(self, ids: Iterable[str]) -> np.ndarray:
        """Returns the classes of these person ids, retired ones included."""
        return np.flatnonzero(pc.is_in(self.people(["person_id"])["person_id"], pa.array(ids, pa.string())))

    @cached_property
    def _columns(self) -> dict[str, pa.ChunkedArray]:
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.root, self.version, self.manifest)  # Workers need none of the cached columns.

    def active_people(self, columns: list[str] | None = None) -> pa.Table:
        """Returns the rows of the classes that are not retired, which are the people who can be named."""
        # The mask is built from a buffer, since Arrow imports pandas to convert any other array.
        mask = pa.py_buffer(np.packbits(self.is_active, bitorder="little"))
        return self.people(columns).filter(pa.Array.from_buffers(pa.bool_(), self.classes, [None, mask]))

    @cached_property
    def is_active(self) -> np.ndarray:
        return ~np.isin(np.arange(self.classes), self.manifest.retired)

    def classes_of(self, values: Column, column: str = "person_id") -> pa.ChunkedArray:
        """Returns the active class whose `column` has each value, or null where there is none."""
        return look_up(values, self.active_people([column])[column], pa.array(np.flatnonzero(self.is_active)))

    def views(self) -> pa.Table:
        """Returns the faces from archives that this version has learnt from, as `VIEWS`."""
        learnt = self.manifest.learnt
        return read_table(self.root, learnt.views) if learnt else VIEWS.empty_table()

    def without_views(self) -> Model:
        """Returns this version as the labelled photos alone would make it, apart from its threshold."""
        return self.draft(self.manifest.change, learnt=None)

    def active_enrolments(self) -> pa.Table:
        """Returns each active person's id, name and `enrolment`, which here changes with their views too."""
        people = self.active_people(["person_id", "name", "enrolment"])
        if not self._overlay:
            return people
        learnt = self._overlay.classes
        revisions = look_up(pa.array(np.flatnonzero(self.is_active)), learnt["row"], learnt["revision"])
        return with_column(
            people, "enrolment", pc.binary_join_element_wise(people["enrolment"], revisions.fill_null(""), "")
        )

    def class_file(self, chunk: Chunk, file: str) -> list[np.ndarray]:
        """Returns the arrays that score faces, in which people who have views have their learnt rows."""
        arrays = chunk.read_file(self.root, file)
        if self._overlay:
            self._overlay.apply(chunk, file, arrays)
        return arrays

    @cached_property
    def _overlay(self) -> Overlay | None:
        return Overlay(self.root, self.manifest.learnt) if self.manifest.learnt else None

    def centres(self, classes: np.ndarray) -> np.ndarray:
        return self.centres_and_offsets(classes)[0]

    def centres_and_offsets(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Reads only the chunks that hold these classes."""
        centres = np.empty((len(classes), self.manifest.dims), np.float32)
        offsets = np.empty(len(classes), np.float32)

        def fill(chunk: Chunk) -> None:
            if (here := (classes >= chunk.first) & (classes < chunk.first + chunk.rows)).any():
                arrays = self.class_file(chunk, "centres")
                centres[here], offsets[here] = (array[classes[here] - chunk.first] for array in arrays)

        map_threaded(fill, self.manifest.chunks, _READERS)
        return centres, offsets

    def active_centres(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the chunk's active classes, with their centres and offsets."""
        rows = np.flatnonzero(self.is_active[chunk.first : chunk.first + chunk.rows])
        centres, offsets = self.class_file(chunk, "centres")
        if len(rows) < chunk.rows:
            centres, offsets = centres[rows], offsets[rows]
        return chunk.first + rows, centres, offsets

    def reference_crops(self, ids: set[str]) -> dict[str, bytes]:
        """Returns a JPEG crop for each of these person ids, the newest that the model has of them."""
        rows, owners = self.rows_of(ids), self.people(["person_id"])["person_id"]
        crops: dict[str, bytes] = {}
        for file in self.manifest.references if len(rows) else ():
            for reference in read_table(self.root, file).filter(pc.field("row").isin(rows)).to_pylist():
                crops[owners[reference["row"]].as_py()] = reference["jpeg"]
        return crops


def changing(root: Location) -> contextlib.AbstractContextManager[Claim]:
    """Waits for the sole right to change a model, since an erase deletes files that other changes need."""
    return claimed_in_turn(root / "changing", f"{root}: another command is changing this model")


def new_version_folder() -> str:
    return f"versions/{secrets.token_hex(8)}"


def rows_of_labels(labels: Column, people: pa.Table) -> pa.ChunkedArray:
    """Returns the row of `people` that each name in some shards belongs to, or null if there is none."""
    known = people["labels"].combine_chunks()
    return look_up(labels, known.flatten(), pc.list_parent_indices(known).cast(pa.int32()))


def write_people(root: Location, folder: str, people: pa.Table, first: int = 0) -> list[StoredFile]:
    return [
        write_table(root, f"{folder}/people-{first + start:09d}.parquet", people[start : start + CHUNK_ROWS])
        for start in range(0, len(people), CHUNK_ROWS)
    ]
