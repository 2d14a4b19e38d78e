"""The layout of RESULTS, which holds what was found in a corpus as Parquet files under a commit log."""

import uuid
import zlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.commit_log import CommitLog
from oneshot_dist.formats.lease import Holder
from oneshot_dist.formats.records import Record, StoredFile
from oneshot_dist.formats.tables import read_table, write_table

# Detections and matches have the same rows: one for each face, and one for each file or tar member with none.
DETECTIONS = pa.schema(
    {
        "path": pa.string(),
        "size": pa.int64(),
        "stamp": pa.string(),
        "detector": pa.string(),
        "member": pa.string(),  # the name of a file inside a tar
        "status": pa.string(),
        "detail": pa.string(),
        "content": pa.string(),  # a hash of the image, or of a video's ends and the frame's moment
        "image_width": pa.int32(),  # once turned upright
        "image_height": pa.int32(),
        "orientation": pa.int8(),
        "face_id": pa.string(),
        "left": pa.int32(),
        "top": pa.int32(),
        "width": pa.int32(),
        "height": pa.int32(),
        "landmarks": pa.list_(pa.float32()),
        "detection_score": pa.float32(),
        "start": pa.float64(),
        "end": pa.float64(),
        "moment": pa.float64(),  # the time of the frame that the box and the score are from
        "quality": pa.float32(),  # null if no detector found the face, or if it was stored unmeasured
    }
)
MATCHES = pa.schema(
    {
        "gallery": pa.string(),  # the people among whom these matches hold
        "model_version": pa.int32(),
        "candidate_id": pa.string(),
        "score": pa.float32(),
        "ntuple_candidate_id": pa.string(),
        "ntuple_score": pa.float32(),
    }
)
ROWS = pa.unify_schemas([DETECTIONS, MATCHES])
# These are reviewers' decisions on faces. `name` is used only if no model knows the id any more.
DECISIONS = pa.schema(dict.fromkeys(("path", "face_id", "decision", "person_id", "name"), pa.string()))
_BUCKET_THREADS = 8  # A commit touches every bucket, and the workers wait for it.
GONE = "gone"  # the status of a row that hides a deleted file's older ones
UNMATCHED = ""  # the gallery of a face whose match was erased


class Part(BaseModel):
    """Some of a bucket's rows, as two Parquet files whose rows correspond."""

    detections: StoredFile
    matches: StoredFile
    rows: int


class Embeddings(BaseModel):
    """A table of `path`, `face_id` and `feature`, which is kept only on request."""

    file: StoredFile
    embedder: str
    made: float


class Bucket(BaseModel):
    """The stored rows and embeddings of the files whose paths hash to one number."""

    parts: list[Part] = []  # A file's rows in a later part replace those in earlier ones.
    embeddings: list[Embeddings] = []


class GallerySnapshot(BaseModel):
    """What turns matches into names, so that results can be read without the model."""

    training: str
    threshold: float | None
    review: float | None
    people: StoredFile  # person_id, name, enrolment
    merged: dict[str, str]


class Changes(BaseModel):
    """A file of notes on the rows that one run touched."""

    run: int
    file: StoredFile


class ResultsManifest(Record):
    FORMAT = "oneshot-results"

    corpus: str | None = None  # the folder, once one has been listed
    min_face: int = 0
    namings: dict[str, GallerySnapshot] = {}  # by gallery; the last is current
    buckets: list[Bucket] = [Bucket()]  # by hash of the path
    decisions: StoredFile | None = None
    changes: list[Changes] = []
    run: int = 0
    holder: Holder | None = None

    def files(self) -> set[str]:
        files = [self.decisions, *(entry.file for entry in self.changes)]
        files += [naming.people for naming in self.namings.values()]
        for bucket in self.buckets:
            files += [file for part in bucket.parts for file in (part.detections, part.matches)]
            files += [stored.file for stored in bucket.embeddings]
        return {file.path for file in files if file}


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

    @property
    def buckets(self) -> range:
        return range(len(self.manifest.buckets))

    def split(self, table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
        """Groups the rows of a table by the bucket of their `path`, leaving out buckets that get none."""
        return split_by_hash(table, path_hashes(table["path"]), len(self.buckets))

    def read(self, bucket: int, columns: list[str] | None = None, paths: pa.Array | None = None) -> pa.Table:
        """Returns a bucket's current rows, with the rows of one file consecutive.

        `columns` must include `path` and `status`. If `paths` is given, only those files' rows are returned.
        """
        rows = self._read_parts(self.manifest.buckets[bucket].parts, columns or ROWS.names, paths)
        return rows.filter(pc.field("status") != GONE)

    def read_files(self, paths: pa.Array | pa.ChunkedArray) -> pa.Table:
        groups = self.split(pa.table({"path": paths}))
        found = (self.read(bucket, paths=wanted["path"]) for bucket, wanted in groups)
        return pa.concat_tables([ROWS.empty_table(), *found])

    def decisions(self) -> pa.Table:
        stored = self.manifest.decisions
        return read_table(self.root, stored) if stored else DECISIONS.empty_table()

    def append(self, rows: pa.Table) -> None:
        """Adds rows, which replace any older rows of the same files.

        Parts of similar size are merged, so a bucket has few parts however many runs have added to it.
        """

        def to_bucket(group: tuple[int, pa.Table]) -> None:
            bucket, new_rows = group
            parts = self.manifest.buckets[bucket].parts
            kept, size = len(parts), len(new_rows)
            while kept and parts[kept - 1].rows <= 2 * size:
                kept, size = kept - 1, size + parts[kept - 1].rows
            older = self._read_parts(parts[kept:], ROWS.names, None)
            merged = pa.concat_tables([without_paths(older, new_rows["path"]), new_rows])
            parts[kept:] = self._write_parts(merged if kept else merged.filter(pc.field("status") != GONE))

        map_threaded(to_bucket, self.split(rows), _BUCKET_THREADS)

    def replace(self, bucket: int, rows: pa.Table) -> None:
        self.manifest.buckets[bucket].parts = self._write_parts(rows)

    def double_buckets(self) -> None:
        count = len(self.buckets)
        self.manifest.buckets += [Bucket() for _ in range(count)]
        for bucket in range(count):
            rows, embeddings = self.read(bucket), self.manifest.buckets[bucket].embeddings
            self.manifest.buckets[bucket] = Bucket()
            self.append(rows)
            for stored in embeddings:
                self.keep_embeddings(read_table(self.root, stored.file), stored.embedder, stored.made)

    def keep_embeddings(self, faces: pa.Table, embedder: str, made: float) -> None:
        for bucket, bucket_faces in self.split(faces):
            kept = Embeddings(file=self.write("embeddings", bucket_faces), embedder=embedder, made=made)
            self.manifest.buckets[bucket].embeddings.append(kept)

    def drop_embeddings(self, bucket: int, column: str, values: pa.Array | pa.ChunkedArray) -> None:
        """Removes a bucket's embeddings whose `column` has one of these values."""
        for stored in self.manifest.buckets[bucket].embeddings if len(values) else ():
            faces = read_table(self.root, stored.file)
            if len(rest := faces.filter(pc.invert(pc.is_in(faces[column], values)))) < len(faces):
                stored.file = self.write("embeddings", rest)

    def write(self, kind: str, table: pa.Table) -> StoredFile:
        return write_table(self.root, f"parts/{uuid.uuid4().hex}.{kind}.parquet", table)

    def _read_parts(self, parts: list[Part], columns: list[str], paths: pa.Array | None) -> pa.Table:
        rows = ROWS.empty_table().select(columns)
        detection_columns = [name for name in columns if name in DETECTIONS.names]
        match_columns = [name for name in columns if name in MATCHES.names]
        for part in reversed(parts):
            older = read_table(self.root, part.detections, detection_columns)
            if "quality" in columns and "quality" not in older.column_names:  # The first release stored none.
                older = older.append_column("quality", pa.nulls(len(older), pa.float32()))
            if match_columns:
                matches = read_table(self.root, part.matches, match_columns)
                older = pa.table([*older.columns, *matches.columns], [*older.column_names, *match_columns])
            if paths is not None:
                older = older.filter(pc.is_in(older["path"], paths))
            older = older.select(columns).cast(rows.schema)
            rows = pa.concat_tables([without_paths(older, rows["path"]), rows])
        return rows

    def _write_parts(self, rows: pa.Table) -> list[Part]:
        if not len(rows):
            return []
        detections = self.write("detections", rows.select(DETECTIONS.names))
        matches = self.write("matches", rows.select(MATCHES.names))
        return [Part(detections=detections, matches=matches, rows=len(rows))]


def without_paths(rows: pa.Table, paths: pa.Array | pa.ChunkedArray) -> pa.Table:
    return rows.filter(pc.invert(pc.is_in(rows["path"], paths))) if len(paths) and len(rows) else rows


def path_hashes(paths: pa.ChunkedArray) -> np.ndarray:
    as_bytes = paths.cast(pa.binary()).to_numpy()
    return np.fromiter(map(zlib.crc32, as_bytes), np.uint32, len(paths))


def split_by_hash(table: pa.Table, hashes: np.ndarray, count: int) -> Iterator[tuple[int, pa.Table]]:
    """Groups a table's rows by their hash modulo `count`, leaving out empty groups."""
    groups = hashes % count
    table, sizes = table.take(np.argsort(groups, kind="stable")), np.bincount(groups)
    ends = sizes.cumsum()
    return ((int(group), table[ends[group] - sizes[group] : ends[group]]) for group in np.flatnonzero(sizes))
