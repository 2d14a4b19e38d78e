"""The record that each commit of RESULTS holds. It says enough about a bucket to pass over it unread."""

import time
from collections.abc import Iterator

from pydantic import BaseModel

from oneshot_dist.formats.lease import Holder
from oneshot_dist.formats.model.tombstones import Tombstone
from oneshot_dist.formats.records import Record, StoredFile

DAY = 86_400


class PartIndex(BaseModel):
    """The vectors of some of a part's faces."""

    file: StoredFile
    oldest: float  # when the oldest face that has a vector was tagged
    newest_lacking: float | None  # when the newest face that could have a vector, and has none, was tagged


class Part(BaseModel):
    """Some of a bucket's files, as Parquet tables whose rows correspond."""

    paths: StoredFile | None = None  # Format 1 has none.
    detections: StoredFile
    matches: StoredFile
    index: PartIndex | None = None
    rows: int
    galleries: list[str] = []  # those of its matches
    newest: float | None = None  # when the newest face that could have a vector was tagged
    has_names: bool = False  # whether any row has a caption, or another label that may hold a name
    has_unread_metadata: bool = True

    @property
    def newest_unindexed(self) -> float | None:
        return self.index.newest_lacking if self.index else self.newest

    def files(self) -> list[StoredFile | None]:
        return [self.paths, self.detections, self.matches, self.index.file if self.index else None]


class AbsentPart(Part):
    """The rows of files that one run retracted. They are in no export, and wait for the files to return."""

    since: float


class Embeddings(BaseModel):
    """A table of `path`, `face_id` and `feature` in format 1, which the migration moves to the index."""

    file: StoredFile
    embedder: str
    made: float


class Bucket(BaseModel):
    """What is stored about the files whose paths hash to one number."""

    parts: list[Part] = []  # A file's rows in a later part replace those in earlier ones.
    absent: list[AbsentPart] = []
    listing: str | None = None  # the digest of a listing for which nothing in this bucket is left to do
    embeddings: list[Embeddings] = []


class Indexing(BaseModel):
    """Says that the results keep the vectors of faces."""

    days: float | None = None  # for how long after a face is tagged, or None for ever

    def oldest_kept(self) -> float:
        """Returns the earliest time of tagging for which a face still gets a vector."""
        return time.time() - self.days * DAY if self.days else 0


class GallerySnapshot(BaseModel):
    """What turns matches into names, so that results can be read without the model."""

    training: str
    threshold: float | None
    review: float | None
    caption_margins: list[float] = []  # the threshold's drop for up to 1, 2, 4... people mentioned
    people: StoredFile  # person_id, name, enrolment
    merged: dict[str, str]


class Changes(BaseModel):
    """A file of notes on rows that one run touched."""

    run: int
    file: StoredFile
    rows: int = 0
    made: float = 0


class ResultsManifest(Record):
    FORMAT = "oneshot-results"
    FORMAT_VERSION = 2

    id: str = ""  # is random, and given by the first writer
    corpus: str | None = None  # the folder, once one has been listed
    former_corpora: list[str] = []  # the folders that it was at before
    extra_columns: list[str] = []  # the names in the rows' `extras`
    min_face: int = 0
    namings: dict[str, GallerySnapshot] = {}  # by gallery; the last is current
    aliases: StoredFile | None = None  # person_id, name
    erased: list[Tombstone] = []  # the hashes of the names that no stored label may hold
    buckets: list[Bucket] = [Bucket()]  # by hash of the path
    indexing: Indexing | None = None
    embedder: str | None = None  # the one that made the vectors
    decisions: StoredFile | None = None
    changes: list[Changes] = []
    pruned_run: int = 0  # The feed no longer has the changes of this run, or of earlier ones.
    run: int = 0
    holder: Holder | None = None

    def parts(self) -> Iterator[Part]:
        return (part for bucket in self.buckets for part in (*bucket.parts, *bucket.absent))

    def files(self) -> set[str]:
        files = [self.decisions, self.aliases, *(entry.file for entry in self.changes)]
        files += [naming.people for naming in self.namings.values()]
        files += [file for part in self.parts() for file in part.files()]
        files += [stored.file for bucket in self.buckets for stored in bucket.embeddings]
        return {file.path for file in files if file}
