"""Builds the tags table, by applying names, thresholds, labels and review decisions to stored matches."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.formats.model.threshold import Naming, can_be_named, decide_naming
from oneshot_dist.formats.results.columns import (
    INDEXED_ROWS,
    NAME_LABELS,
    as_mask,
    has_names,
    is_among,
    joined,
)
from oneshot_dist.formats.results.labels import EnrolledNames, LabelJudge, Match, Verdict
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import Column, look_up, read_table

COLUMNS = (
    "path", "status", "left", "top", "width", "height", "person", "person_id", "decision", "face_id",
    "model_version", "start", "end", "candidate", "score", "ntuple_candidate", "ntuple_score",
    "detection_score", "detail", "member", "quality", "basis", "clash", "captured",
)  # fmt: skip
DECIDING_COLUMNS = [
    "path", "member", "status", "face_id", "width", "quality", "gallery", "candidate_id", "score",
    "ntuple_candidate_id", *NAME_LABELS,
]  # fmt: skip
_DECIDED_COLUMNS = ["face_id", "decision", "person_id", "name"]
_VERDICT = pa.struct(
    {"region_id": pa.string(), "is_blocked": pa.bool_(), "by_caption": pa.bool_(), "clash": pa.string()}
)


def extra_columns(results: Results) -> dict[str, str]:
    """Returns the export's name for each of a manifest's own columns, which must differ from all of ours."""
    taken, names = {"change", "decision", *COLUMNS, *INDEXED_ROWS.names}, {}
    taken.remove("caption")  # Manifests often have one, and ours is not exported.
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
        self._caption_margins = [naming.caption_margins for naming in namings]
        self._enrolled = EnrolledNames(results)
        self._has_labels = any(part.has_names for part in manifest.parts())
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
        """Adds `decision`, `person_id`, `basis` and `clash` to a table that has `DECIDING_COLUMNS`.

        A caption is weighed against all of a picture's faces, so the table must hold whole pictures.
        """
        naming, candidates = self._naming(rows), self.current(rows["candidate_id"])
        confirmed = look_up(rows["face_id"], self._confirmed["face_id"], self._confirmed["person_id"])
        confirmed = self.current(confirmed)
        labels = self._verdicts(rows, candidates, naming.named, confirmed)
        is_blocked, by_caption = as_mask(labels["is_blocked"]), as_mask(labels["by_caption"])
        decision = _first_true(
            confirmed=pc.or_(confirmed.is_valid(), labels["region_id"].is_valid()),
            rejected=pc.is_in(_pairs(rows["face_id"], candidates), self._rejected),
            named=(naming.named & ~is_blocked) | by_caption,
            review=naming.review & ~is_blocked,
            unknown=pc.is_valid(rows["face_id"]),
        )
        is_named = pc.equal(decision, "named")
        ids = pc.coalesce(confirmed, labels["region_id"], pc.if_else(is_named, candidates, None))
        basis = _first_true(
            review=confirmed.is_valid(),
            region=labels["region_id"].is_valid(),
            caption=by_caption,
            face=is_named,
        )
        added = {"decision": decision, "person_id": ids, "basis": basis, "clash": labels["clash"]}
        return pa.table([*rows.columns, *added.values()], [*rows.column_names, *added])

    def _verdicts(
        self, rows: pa.Table, candidates: Column, is_named: np.ndarray, confirmed: Column
    ) -> dict[str, pa.Array]:
        """Returns a column for each field of `Verdict`. It is null for a face with no labels."""
        if not (is_labelled := has_names(rows)).any():
            return {field.name: pa.nulls(len(rows), field.type) for field in _VERDICT}
        faces = rows.select(DECIDING_COLUMNS).filter(is_labelled)
        thresholds = self._levels(faces["gallery"])[0]
        margins = np.where(
            self.is_nameable(faces), pc.subtract(faces["score"], thresholds).to_numpy(), np.nan
        )
        galleries = pc.index_in(faces["gallery"], self._galleries).to_pylist()
        matches = map(
            Match,
            faces["face_id"].to_pylist(),
            candidates.filter(is_labelled).to_pylist(),
            margins.tolist(),
            ([] if number is None else self._caption_margins[number] for number in galleries),
            is_named[is_labelled].tolist(),
            confirmed.filter(is_labelled).to_pylist(),
            strict=True,
        )
        found = pa.array(
            LabelJudge(self._enrolled, self._is_rejected).verdicts(faces, list(matches)), _VERDICT
        )
        found = found.take(pa.array(is_labelled.cumsum() - 1, mask=~is_labelled))
        return dict(zip(Verdict._fields, found.flatten(), strict=True))

    def _is_rejected(self, face_id: str, person_id: str | None) -> bool:
        return f"{face_id} {person_id}" in self._rejected_pairs

    @cached_property
    def _rejected_pairs(self) -> set[str]:
        return set(self._rejected.to_pylist())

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
        if "caption" in self._extra_columns:
            rows = rows.drop_columns("caption")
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
        same_labels = not self._has_labels or self._label_settings() == other._label_settings()
        if same_levels and same_labels and not len(changed_ids) and self._decisions.equals(other._decisions):
            return None
        return partial(self._may_differ, other, changed_ids)

    def _label_settings(self) -> tuple:
        return self._enrolled.files, self._caption_margins

    def _may_differ(self, other: NameResolver, changed_ids: pa.Array, rows: pa.Table) -> np.ndarray:
        mine, theirs = self._naming(rows), other._naming(rows)
        differs = (mine.named != theirs.named) | (mine.review != theirs.review) | has_names(rows)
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


def _first_true(**cases: Column | np.ndarray) -> pa.ChunkedArray:
    """Returns for each row the name of the first case that holds, or null if none does."""
    return pc.case_when(pc.make_struct(*cases.values(), field_names=list(cases)), *cases)


def _pairs(faces: pa.ChunkedArray, people: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.binary_join_element_wise(faces, people, " ")
