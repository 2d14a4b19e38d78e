"""Writes doubtful faces to a page for someone to review, and imports the decisions that they make."""

from collections import defaultdict
from itertools import groupby
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.people.editing import classes_called, find_class
from oneshot_dist.errors import BadImageError, OneShotError
from oneshot_dist.faces.recrop import recrop
from oneshot_dist.files.images import encode_crop
from oneshot_dist.files.labelled_photos import clean_name
from oneshot_dist.files.pages import render_page
from oneshot_dist.files.spreadsheet import read_csv
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.model.learnt import VIEWS
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.version import Model, ModelManifest
from oneshot_dist.formats.results.bucket_tasks import map_buckets
from oneshot_dist.formats.results.columns import DECIDED_FACE, DECISIONS, is_among
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import read_tags
from oneshot_dist.messages import notice

_PICTURE_SIZE = 112
_DECISION_WORDS = {
    **dict.fromkeys(("confirmed", "confirm", "yes", "y"), "confirmed"),
    **dict.fromkeys(("rejected", "reject", "no", "n"), "rejected"),
    "undo": "undo",
}


def write_page(model: Model, results: Results, out: Location, limit: int, named_too: bool) -> dict[str, Any]:
    """Writes a page of up to `limit` faces. It takes the lowest ids, a fair sample since ids are hashes."""
    model.require_own_results(results)
    wanted, waiting = pc.field("decision").isin(["review", *["named"] * named_too]), 0
    chosen: list[pa.Table] = []
    for tags in read_tags(results):
        waiting += len(doubtful := tags.filter(wanted))
        chosen = [pa.concat_tables([*chosen, doubtful]).sort_by("face_id")[:limit]]
    by_file = groupby(chosen[0].sort_by("path").to_pylist(), lambda face: face["path"])
    pictured = map_threaded(_with_pictures, [list(file_faces) for _, file_faces in by_file], 8)
    faces = [face for file_faces in pictured for face in file_faces]
    ids = [model.manifest.merged.get(face["candidate_id"], face["candidate_id"]) for face in faces]
    references = model.reference_crops(set(ids))
    for face, person_id in zip(faces, ids, strict=True):
        face |= {"candidate_id": person_id, "reference": references.get(person_id)}
    faces.sort(key=lambda face: (face["candidate"], -face["score"]))
    out.write(render_page("review.html", faces=faces, waiting=waiting).encode())
    return {"faces": len(faces), "waiting": waiting, "out": out.url}


def _with_pictures(faces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    try:
        crops = recrop(faces, _PICTURE_SIZE)
        return [face | {"picture": encode_crop(crop)} for face, crop in zip(faces, crops, strict=True)]
    except BadImageError as error:
        notice(f"warning: left out {faces[0]['path']}: {error.detail}")
        return []


def import_decisions(model: Model, root: Location, file: Location) -> dict[str, Any]:
    """Stores all of the file's decisions in the results, or none of them if any is invalid."""
    model.require_own_results(Results.open(root))
    imported, erased = _read_decisions(model, file)
    return store_decisions(model, root, imported, file.url) | {"of_erased_people": erased}


def store_decisions(
    model: Model, root: Location, imported: list[dict[str, Any]], source: str
) -> dict[str, Any]:
    """Stores decisions, each with a `face_id`, `decision`, `person_id` and `name`. `source` is for errors.

    A later decision about the same face and person replaces an earlier one.
    """
    model.record_use("results", root)
    with running(root) as run:
        *_, naming = run.results.manifest.namings.values()
        merged = model.manifest.merged
        # The decisions are about the people as the model has them, so the results must know of its merges.
        if naming.merged == merged:
            run.admit(model)
        else:
            run.adopt(model)
        results, faces = run.results, _faces_with_ids(run.results, [row["face_id"] for row in imported])
        if imported and not faces:
            raise OneShotError(f"{source}: none of its faces is in {root}")
        by_face: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for earlier in results.decisions().to_pylist():
            by_face[earlier["face_id"]].append(earlier)
        found = [row for row in imported if row["face_id"] in faces]
        for new in found:
            for face in faces[new["face_id"]]:
                kept = [
                    earlier for earlier in by_face[face["face_id"]] if not _replaces(new, earlier, merged)
                ]
                by_face[face["face_id"]] = kept if new["decision"] == "undo" else [*kept, new | face]
        decisions = pa.Table.from_pylist([row for rows in by_face.values() for row in rows], DECISIONS)
        results.manifest.decisions = results.write("decisions", decisions)
        run.rename_all()
    views_taken_back = _take_back_views(model, results, found)
    taken = [row["decision"] for row in found]
    return {
        "confirmed": taken.count("confirmed"),
        "rejected": taken.count("rejected"),
        "undone": taken.count("undo"),
        "faces_no_longer_there": len(imported) - len(taken),
        "views_taken_back": views_taken_back,
        "run": results.manifest.run,
    }


def _take_back_views(model: Model, results: Results, imported: list[dict[str, Any]]) -> int:
    """Takes back the model's views that decisions now contradict, or whose confirmation was undone."""
    undone = {row["face_id"] for row in imported if row["decision"] == "undo"}
    decisions = results.decisions()

    def revised(latest: Model) -> tuple[list[dict[str, Any]], int]:
        views, merged, by_face = latest.views(), latest.manifest.merged, defaultdict(set)
        for decision in decisions.filter(is_among(decisions["face_id"], views["face_id"])).to_pylist():
            person_id = merged.get(decision["person_id"], decision["person_id"])
            by_face[decision["face_id"]].add((person_id, decision["decision"]))
        kept, count = [], 0
        for view in views.to_pylist():
            said, person_id = by_face[view["face_id"]], view["person_id"]
            is_another = any(other != person_id and word == "confirmed" for other, word in said)
            if view["vector"] and (person_id, "rejected") in said:
                rejection = {
                    "confirmed": False,
                    "rejected": True,
                    "vector": None,
                    "results": results.manifest.id,
                }
                kept.append(view | rejection)
                count += 1
            elif view["vector"] and (is_another or (view["confirmed"] and view["face_id"] in undone)):
                count += 1
            else:
                kept.append(view)
        return kept, count

    if count := revised(Model.open(model.root))[1]:
        from oneshot_dist.recognize.enrolment.learnt_views import with_views  # This loads torch.

        def without(latest: Model) -> ModelManifest:
            return with_views(latest, pa.Table.from_pylist(revised(latest)[0], VIEWS), "review").manifest

        Model.revise(model.root, without)
    return count


def _faces_with_ids(results: Results, ids: list[str]) -> dict[str, list[dict[str, Any]]]:
    """Returns the face with each id, and any with other ids that are in the same place in the same pixels."""

    def faces_where(column: str, wanted: list[str]) -> list[dict[str, Any]]:
        tables = map_buckets(results, _faces_in_bucket, results.buckets, lambda _: (column, wanted))
        return [face for _, faces in tables for face in faces.to_pylist()]

    by_id = {face["face_id"]: face for face in faces_where("face_id", ids)}
    same_faces = {face_id: {face_id: face} for face_id, face in by_id.items()}
    for column in ("content", "signature"):  # A copy that was only captioned has the same signature.
        place_of = itemgetter(column, "left", "top", "width", "height")
        by_place: dict[tuple, dict[str, dict[str, Any]]] = defaultdict(dict)
        for face in faces_where(column, [face[column] for face in by_id.values() if face[column]]):
            by_place[place_of(face)][face["face_id"]] = face
        for face_id, face in by_id.items():
            same_faces[face_id] |= by_place[place_of(face)]
    return {face_id: list(faces.values()) for face_id, faces in same_faces.items()}


def _faces_in_bucket(results: Results, bucket: int, column: str, wanted: list[str]) -> pa.Table:
    # A reviewer may have judged a file that is absent tonight, and the decision must hold when it returns.
    rows = pa.concat_tables(
        results.read(bucket, [*DECIDED_FACE, "status"], absent=absent) for absent in (True, False)
    )
    return rows.filter(is_among(rows[column], wanted)).select(DECIDED_FACE)


def _replaces(new: dict[str, Any], old: dict[str, Any], merged: dict[str, str]) -> bool:
    """Tells whether a new decision about a face cancels an old one.

    The old one may be about someone who has since been merged into the person of the new one.
    """
    both_confirm = new["decision"] == old["decision"] == "confirmed"
    same_person = new["person_id"] == merged.get(old["person_id"], old["person_id"])
    return new["decision"] == "undo" or both_confirm or same_person


def _read_decisions(model: Model, file: Location) -> tuple[list[dict[str, Any]], int]:
    """Returns the file's decisions, and the number that were left out for being about erased people."""
    if not file.is_file():
        raise OneShotError(f"{file}: no such file")
    imported, erased, tombstones = [], 0, Tombstones.read(model.root)
    rows = read_csv(file, ["face_id", "decision"], ["person_id", "person"])
    for line, (face_id, word, person_id, name) in rows:
        if not word:
            continue
        try:
            if not (decision := _DECISION_WORDS.get(word.lower())):
                raise OneShotError(f"the decision is {word!r}; expected confirmed, rejected or undo")
            # This drops the apostrophe that stops a spreadsheet from reading a name as a formula.
            name = clean_name(name[1:] if name[:2] in ("'=", "'+", "'-", "'@") else name)
            was_erased = person_id in tombstones.ids or (
                tombstones.of_names([name])[0] and not classes_called(model, name)
            )
            if was_erased:
                erased += 1
                continue
            person = {} if decision == "undo" else model.person(_meant_class(model, person_id, name))
        except OneShotError as error:
            raise OneShotError(f"{file}, line {line}: {error}") from None
        whom = {key: person.get(key) for key in ("person_id", "name")}
        imported.append({"face_id": face_id, "decision": decision} | whom)
    return imported, erased


def _meant_class(model: Model, person_id: str, name: str) -> int:
    """Returns the class that a row of decisions means.

    A name that the reviewer typed overrides the page's id, unless it is that person's name before a rename.
    """
    by_id, by_name = (classes_called(model, who) if who else [] for who in (person_id, name))
    if by_id and by_name and by_id[0] not in by_name:
        return find_class(model, name)
    if by_id and name and not by_name and not _was_called(model, person_id, name):
        return find_class(model, name)
    return by_id[0] if by_id else find_class(model, name or person_id)


def _was_called(model: Model, person_id: str, name: str) -> bool:
    older = (Model.open(model.root, version) for version in range(model.version - 1, 0, -1))
    return any(old.person(row)["name"] == name for old in older for row in old.rows_of([person_id]))
