"""Removes a person from results: tags, candidates, decisions and kept embeddings."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results.changes import differences
from oneshot_dist.formats.results.snapshot import UNMATCHED, Results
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

    `likeness` says what the person looks like to each embedder. Embeddings from any other embedder are all
    dropped, since there is no telling which are the person's.
    """
    results, manifest = run.results, run.results.manifest
    is_person = pc.field("person_id").isin(ids)
    run.spared.clear()
    for naming in manifest.namings.values():
        naming.people = results.write("people", read_table(results.root, naming.people).filter(~is_person))
        naming.merged = {old: new for old, new in naming.merged.items() if old not in ids and new not in ids}
    decisions = results.decisions()
    confirmed = decisions.filter(is_person & (pc.field("decision") == "confirmed"))["face_id"].to_pylist()
    manifest.decisions = results.write("decisions", decisions.filter(~is_person))
    old_resolver, run.resolver = run.resolver, NameResolver(results)
    faces = 0
    for bucket in results.buckets:
        old = results.read(bucket)
        new, matched = _without(old, ids), old.filter(pc.field("candidate_id").isin(ids))["face_id"]
        results.replace(bucket, new)  # Even an unchanged bucket may hide older rows of the person.
        run.note(differences(old_resolver.decide(old), run.resolver.decide(new)))
        stored = manifest.buckets[bucket]
        stored.embeddings = [kept for kept in stored.embeddings if kept.embedder in likeness]
        alike = _kept_faces_like(results, bucket, likeness)
        results.drop_embeddings(bucket, "face_id", pa.array(matched.to_pylist() + confirmed + alike))
        faces += len(matched)
    run.commit()
    return faces


def _without(rows: pa.Table, ids: list[str]) -> pa.Table:
    """Clears the matches to these ids, so that the next run of `tag` finds those faces another candidate."""
    by_mlr, by_ntuple = (pc.is_in(rows[f"{prefix}candidate_id"], pa.array(ids)) for prefix in ("", "ntuple_"))
    rows = with_column(rows, "gallery", pc.if_else(by_mlr, UNMATCHED, rows["gallery"]))
    for prefix, is_person in (("", by_mlr), ("ntuple_", by_ntuple)):
        for name in (f"{prefix}candidate_id", f"{prefix}score"):
            rows = with_column(rows, name, pc.if_else(is_person, None, rows[name]))
    return rows


def _kept_faces_like(results: Results, bucket: int, likeness: dict[str, Likeness]) -> list[str]:
    """Returns the ids of the faces whose kept embeddings resemble the person.

    The matches alone would miss a face that was scored before the person was enrolled.
    """
    found = []
    for kept in results.manifest.buckets[bucket].embeddings:
        faces, (centres, min_cosine) = read_table(results.root, kept.file), likeness[kept.embedder]
        values = np.frombuffer(b"".join(faces["feature"].to_pylist()), np.float32)
        features = values.reshape(-1, centres.shape[1])
        alike = (features @ centres.T).max(1) >= min_cosine * np.linalg.norm(features, axis=1)
        found += faces["face_id"].filter(alike).to_pylist()
    return found
