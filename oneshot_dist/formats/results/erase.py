"""Removes a person from results: tags, candidates, decisions, vectors and their name in labels."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results.bucket_tasks import map_buckets, update_buckets
from oneshot_dist.formats.results.changes import differences
from oneshot_dist.formats.results.columns import INDEXED_ROWS, UNMATCHED, as_mask, has_names, is_among
from oneshot_dist.formats.results.erased_names import Redactor, remember_names
from oneshot_dist.formats.results.groups import forget_groups
from oneshot_dist.formats.results.index import decode_vectors
from oneshot_dist.formats.results.manifest import AbsentPart
from oneshot_dist.formats.results.parts import read_part, write_part
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import NameResolver
from oneshot_dist.formats.tables import read_table, with_column

if TYPE_CHECKING:
    from oneshot_dist.formats.results.run import Run


class Likeness(NamedTuple):
    """What a person looks like to one embedder."""

    centres: np.ndarray
    min_cosine: float  # A face this close to a centre may be the person's.


def count_tags(root: Location, ids: list[str]) -> int:
    """Returns the number of faces whose candidate is one of these ids."""
    results = Results.open(root)
    tables = (results.read(bucket, ["path", "status", "candidate_id"]) for bucket in results.buckets)
    return sum(len(rows.filter(pc.field("candidate_id").isin(ids))) for rows in tables)


def people_mentioned(results: Results) -> set[str]:
    """Returns the ids of everyone who may be a candidate in these results, or the subject of a decision."""
    ids = set(results.decisions()["person_id"].to_pylist())
    for naming in results.manifest.namings.values():
        ids.update(read_table(results.root, naming.people, ["person_id"])["person_id"].to_pylist())
    return ids


def scrub_results(run: Run, ids: list[str], likeness: dict[str, Likeness]) -> int:
    """Commits the removal, and returns the number of faces that had the person as their candidate.

    `likeness` says what the person looks like to each embedder. If the index is from any other embedder, all
    of it is dropped, since there is no telling which vectors are the person's.
    """
    results, manifest = run.results, run.results.manifest
    is_person, before = pc.field("person_id").isin(ids), NameResolver(results)
    run.spared.clear()
    forget_groups(results)
    named = [*(naming.people for naming in manifest.namings.values()), manifest.aliases, manifest.decisions]
    tables = (read_table(results.root, file, ["person_id", "name"]) for file in named if file)
    names = {name for table in tables for name in table.filter(is_person)["name"].drop_null().to_pylist()}
    remember_names(results, ids, names)
    if manifest.aliases:
        aliases = read_table(results.root, manifest.aliases).filter(~is_person)
        manifest.aliases = results.write("aliases", aliases)
    for naming in manifest.namings.values():
        naming.people = results.write("people", read_table(results.root, naming.people).filter(~is_person))
        naming.merged = {old: new for old, new in naming.merged.items() if old not in ids and new not in ids}
    manifest.decisions = results.write("decisions", results.decisions().filter(~is_person))
    person = _Person(ids, likeness.get(manifest.embedder or ""))
    scrub = partial(_scrub_bucket, person=person, before=before, after=NameResolver(results))
    faces = sum(count for _, count in map_buckets(results, scrub, results.buckets))
    scrub_labels(run)
    return faces


def scrub_labels(run: Run) -> None:
    """Commits the removal of erased people's names from every stored label."""
    results = run.results
    buckets = [
        number
        for number, bucket in enumerate(results.manifest.buckets)
        if any(part.has_names for part in (*bucket.parts, *bucket.absent))
    ]
    run.spared.clear()
    redact = partial(_redact_bucket, redact=Redactor(results), resolver=NameResolver(results))
    update_buckets(results, redact, buckets)
    run.commit()


def _redact_bucket(results: Results, bucket: int, redact: Redactor, resolver: NameResolver) -> None:
    stored = results.manifest.buckets[bucket]
    for number, absent in enumerate(stored.absent):
        rows = redact(read_part(results.root, absent, INDEXED_ROWS.names))
        stored.absent[number] = AbsentPart(**dict(write_part(results.root, rows)), since=absent.since)
    old = results.read(bucket, INDEXED_ROWS.names)
    new, is_labelled = redact(old), has_names(old)
    results.replace(bucket, new)
    results.note(
        differences(resolver.decide(old.filter(is_labelled)), resolver.decide(new.filter(is_labelled)))
    )


class _Person(NamedTuple):
    ids: list[str]
    likeness: Likeness | None


def _scrub_bucket(
    results: Results, bucket: int, person: _Person, before: NameResolver, after: NameResolver
) -> int:
    stored = results.manifest.buckets[bucket]
    for number, absent in enumerate(stored.absent):
        rows = _without(person, read_part(results.root, absent, INDEXED_ROWS.names), before)
        # An absent face has no vector to compare, and may have been scored before the person was enrolled.
        is_unnamed = as_mask(before.decide(rows)["person_id"].is_null())
        rows = with_column(rows, "never_index", pa.array(as_mask(rows["never_index"]) | is_unnamed))
        stored.absent[number] = AbsentPart(**dict(write_part(results.root, rows)), since=absent.since)

    old = results.read(bucket, INDEXED_ROWS.names)
    new = _without(person, old, before)
    results.replace(bucket, new)  # Even an unchanged bucket may hide older rows of the person.
    is_affected = as_mask(new["never_index"]) | is_among(old["face_id"], before.decided_ids)
    matched, by_ntuple = (is_among(old[f"{prefix}candidate_id"], person.ids) for prefix in ("", "ntuple_"))
    is_affected |= matched | by_ntuple | has_names(old)
    results.note(differences(before.tags(old.filter(is_affected)), after.tags(new.filter(is_affected))))
    return int(matched.sum())


def _without(person: _Person, rows: pa.Table, resolver: NameResolver) -> pa.Table:
    """Clears the matches to a person, so that the next run of `tag` finds those faces another candidate.

    Faces that may be the person's are marked, so that no later run puts their vectors back.
    """
    by_mlr, by_ntuple = (is_among(rows[f"{prefix}candidate_id"], person.ids) for prefix in ("", "ntuple_"))
    decided = resolver.decide(rows)
    may_be_theirs = is_among(decided["person_id"], person.ids) | as_mask(rows["never_index"])
    may_be_theirs |= by_mlr & ~is_among(decided["decision"], ["unknown"])
    if person.likeness:
        may_be_theirs |= _resembles(decided, person.likeness)
    else:
        rows = with_column(rows, "vector", pa.nulls(len(rows)))
    rows = with_column(rows, "never_index", pa.array(may_be_theirs))

    rows = with_column(rows, "gallery", pc.if_else(by_mlr, UNMATCHED, rows["gallery"]))
    for name in (
        "candidate_id",
        "score",
        "labelled_score",
        "rank_score",
        "ntuple_candidate_id",
        "ntuple_score",
    ):
        is_person = by_ntuple if name.startswith("ntuple_") else by_mlr
        rows = with_column(rows, name, pc.if_else(is_person, None, rows[name]))
    return rows


def _resembles(rows: pa.Table, likeness: Likeness) -> np.ndarray:
    """Returns the indexed faces that are like the person, unless they are more like one whose name they have.

    The matches alone would miss a face that was scored before the person was enrolled.
    """
    is_alike = np.zeros(len(rows), bool)
    if (is_indexed := as_mask(rows["vector"].is_valid())).any():
        features = decode_vectors(rows["vector"].drop_null())
        cosines = (features @ likeness.centres.T).max(1) / np.linalg.norm(features, axis=1).clip(min=1e-30)
        named_scores = np.where(is_among(rows["decision"], ["named"]), rows["score"].to_numpy(), -1)
        is_alike[is_indexed] = cosines >= np.maximum(likeness.min_cosine, named_scores[is_indexed])
    return is_alike
