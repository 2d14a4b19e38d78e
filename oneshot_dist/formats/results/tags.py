"""Builds the tags table, by applying names, thresholds and review decisions to stored matches."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.formats.model.threshold import Naming, can_be_named, decide_naming
from oneshot_dist.formats.results.columns import INDEXED_ROWS, is_among, joined
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import Column, look_up, read_table

COLUMNS = (
    "path", "status", "left", "top", "width", "height", "person", "person_id", "decision", "face_id",
    "model_version", "start", "end", "candidate", "score", "ntuple_candidate", "ntuple_score",
    "detection_score", "detail", "member", "quality",
)  # fmt: skip
DECIDING_COLUMNS = [
    "path", "member", "status", "face_id", "width", "quality", "gallery", "candidate_id", "score",
    "ntuple_candidate_id",
]  # fmt: skip
_DECIDED_COLUMNS = ["face_id", "decision", "person_id", "name"]


def extra_columns(results: Results) -> dict[str, str]:
    """Returns the export's name for each of a manifest's own columns, which must differ from all of ours."""
    taken, names = {"change", "decision", *COLUMNS, *INDEXED_ROWS.names}, {}
    for column in results.manifest.extra_columns:
        name = column
        while name in taken:
            name = f"manifest_{name}"
        taken.add(name)
        names[column] = name
    return names


class NameResolver:
    """Turns matches into names, by what the results hold when it is created.

    A gallery is the set of people among whom a match was found. The results' `namings` keep the names
    and thresholds of each gallery that some stored match belongs to.
    """

    def __init__(self, results: Results) -> None:
        manifest, decisions = results.manifest, results.decisions().select(_DECIDED_COLUMNS)
        self._extra_columns, self.decided_ids = extra_columns(results), decisions["face_id"]
        namings = list(manifest.namings.values())
        self._min_face, self._galleries = manifest.min_face, pa.array(list(manifest.namings), pa.string())
        self._thresholds = pa.array([naming.threshold for naming in namings], pa.float32())
        self._reviews = pa.array([naming.review for naming in namings], pa.float32())
        merged = namings[-1].merged if namings else {}
        self._merged = pa.array(merged.keys(), pa.string()), pa.array(merged.values(), pa.string())
        # The newest comes first, so its name for a person is the one found.
        known = [
            read_table(results.root, naming.people, ["person_id", "name"]) for naming in reversed(namings)
        ]
        self._people = pa.concat_tables([*known, decisions.select(["person_id", "name"])])
        self._decisions = decisions
        self._confirmed = decisions.filter(pc.field("decision") == "confirmed")
        rejected = decisions.filter(pc.field("decision") == "rejected")
        self._rejected = _pairs(rejected["face_id"], self.current(rejected["person_id"]))

    def decide(self, rows: pa.Table) -> pa.Table:
        """Adds `decision` and `person_id` to a table that has `DECIDING_COLUMNS`."""
        naming, candidates = self._naming(rows), self.current(rows["candidate_id"])
        confirmed = look_up(rows["face_id"], self._confirmed["face_id"], self._confirmed["person_id"])
        confirmed = self.current(confirmed)
        cases = {
            "confirmed": pc.is_valid(confirmed),
            "rejected": pc.is_in(_pairs(rows["face_id"], candidates), self._rejected),
            "named": naming.named,
            "review": naming.review,
            "unknown": pc.is_valid(rows["face_id"]),
        }
        decision = pc.case_when(pc.make_struct(*cases.values(), field_names=list(cases)), *cases)
        ids = pc.coalesce(confirmed, pc.if_else(pc.equal(decision, "named"), candidates, None))
        return rows.append_column("decision", decision).append_column("person_id", ids)

    def named(self, rows: pa.Table) -> pa.Table:
        """Adds what `decide` does, and the names of the person and of both candidates."""
        rows = self.decide(rows)
        for column in ("person", "candidate", "ntuple_candidate"):
            rows = rows.append_column(column, self.names(rows[f"{column}_id"]))
        return rows

    def is_nameable(self, rows: pa.Table) -> np.ndarray:
        """Returns which rows are faces that a high enough score would name."""
        return can_be_named(rows["width"], rows["quality"], self._min_face)

    def names(self, ids: pa.ChunkedArray) -> pa.ChunkedArray:
        """Returns the newest name of each person id."""
        return look_up(self.current(ids), self._people["person_id"], self._people["name"])

    def tags(self, rows: pa.Table) -> pa.Table:
        """Returns stored rows as the tags table: `COLUMNS` first, and then the other columns."""
        rows = self.named(rows)
        for column, name in self._extra_columns.items():
            rows = rows.append_column(name, pc.map_lookup(rows["extras"], column, "first"))
        for column in ("score", "ntuple_score", "detection_score", "quality"):
            rounded = pc.round(rows[column].cast(pa.float64()), 4)
            rows = rows.drop_columns(column).append_column(column, rounded)
        return rows.select([*COLUMNS, *(name for name in rows.column_names if name not in COLUMNS)])

    def differs_from(self, other: NameResolver) -> Callable[[pa.Table], np.ndarray] | None:
        """Returns a quick test for the rows that two resolvers may name differently, or None if none can."""
        ids = pa.chunked_array(
            [*self._people["person_id"].chunks, *other._people["person_id"].chunks], pa.string()
        )
        ids = pa.concat_arrays([ids.unique(), self._merged[0], other._merged[0]])
        changed = pc.not_equal(
            *(joined(resolver.current(ids), resolver.names(ids)) for resolver in (self, other))
        )
        # Someone who is new to the results is in no match yet, so there is no need to look for them.
        changed_ids = ids.filter(pc.and_(changed, other.names(ids).is_valid()))
        shared = self._galleries.filter(is_among(self._galleries, other._galleries))
        same_levels = self._min_face == other._min_face and self._levels(shared) == other._levels(shared)
        if same_levels and not len(changed_ids) and self._decisions.equals(other._decisions):
            return None
        return partial(self._may_differ, other, changed_ids)

    def _may_differ(self, other: NameResolver, changed_ids: pa.Array, rows: pa.Table) -> np.ndarray:
        mine, theirs = self._naming(rows), other._naming(rows)
        differs = (mine.named != theirs.named) | (mine.review != theirs.review)
        for column in ("candidate_id", "ntuple_candidate_id"):
            differs |= is_among(rows[column], changed_ids)
        return (
            differs
            | is_among(rows["face_id"], self.decided_ids)
            | is_among(rows["face_id"], other.decided_ids)
        )

    def _levels(self, galleries: Column) -> tuple[Column, Column]:
        """Returns the threshold and the review level of each of these galleries."""
        numbers = pc.index_in(galleries, self._galleries)
        return self._thresholds.take(numbers), self._reviews.take(numbers)

    def _naming(self, rows: pa.Table) -> Naming:
        return decide_naming(rows["score"], *self._levels(rows["gallery"]), self.is_nameable(rows))

    def current(self, ids: pa.ChunkedArray) -> pa.ChunkedArray:
        """Returns the ids, with that of a merged person replaced by the one they were merged into."""
        return pc.coalesce(look_up(ids, *self._merged), ids) if len(self._merged[0]) else ids


def read_tags(results: Results) -> Iterator[pa.Table]:
    """Yields the tags table a bucket at a time, each sorted by path."""
    resolver = NameResolver(results)
    return (resolver.tags(results.read(bucket).sort_by("path")) for bucket in results.buckets)


def _pairs(faces: pa.ChunkedArray, people: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(faces, people, " ")
