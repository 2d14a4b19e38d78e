"""Doubtful faces out to a person as a page, and their decisions back in."""

from collections import defaultdict
from itertools import groupby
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
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import DECISIONS, Results
from oneshot_dist.formats.results.tags import read_tags
from oneshot_dist.messages import notice

_PICTURE_SIZE = 112
_WORDS = {
    **dict.fromkeys(("confirmed", "confirm", "yes", "y"), "confirmed"),
    **dict.fromkeys(("rejected", "reject", "no", "n"), "rejected"),
    "undo": "undo",
}


def write_page(model: Model, results: Results, out: Location, limit: int, named_too: bool) -> dict[str, Any]:
    """Ids are hashes, so the faces with the lowest are a fair sample."""
    model.require_own_results(results)
    wanted, waiting = pc.field("decision").isin(["review", *["named"] * named_too]), 0
    chosen: list[pa.Table] = []
    for tags in read_tags(results):
        waiting += len(doubtful := tags.filter(wanted))
        chosen = [pa.concat_tables([*chosen, doubtful]).sort_by("face_id")[:limit]]
    by_file = groupby(chosen[0].sort_by("path").to_pylist(), lambda face: face["path"])
    faces = [
        face for some in map_threaded(_with_pictures, [list(own) for _, own in by_file], 8) for face in some
    ]
    ids = [model.manifest.merged.get(face["candidate_id"], face["candidate_id"]) for face in faces]
    references = model.reference_crops(set(ids))
    for face, person_id in zip(faces, ids, strict=True):
        face |= {"candidate_id": person_id, "reference": references.get(person_id)}
    faces.sort(key=lambda face: (face["candidate"], -face["score"]))
    out.write(render_page("review.html", faces=faces, waiting=waiting).encode())
    return {"faces": len(faces), "waiting": waiting, "out": out.url}


def _with_pictures(faces: list[dict[str, Any]]) -> list[dict[str, Any]]:
    try:
        return [
            face | {"picture": encode_crop(crop)}
            for face, crop in zip(faces, recrop(faces, _PICTURE_SIZE), strict=True)
        ]
    except BadImageError as error:
        notice(f"warning: left out {faces[0]['path']}: {error.detail}")
        return []


def import_decisions(model: Model, root: Location, file: Location) -> dict[str, Any]:
    """All or none. A later word on the same face and person replaces an earlier one."""
    model.require_own_results(Results.open(root))
    words, erased = _read_decisions(model, file)
    model.record_use("results", root)
    with running(root) as run:
        *_, naming = run.results.manifest.namings.values()
        merged = model.manifest.merged
        # The decisions are about the people as the model has them, so the results must know of its merges.
        if naming.merged == merged:
            run.admit(model)
        else:
            run.adopt(model)
        results, paths = run.results, _paths_of(run.results, [each["face_id"] for each in words])
        if words and not paths:
            raise OneShotError(f"{file}: none of its faces is in {root}")
        standing: dict[str, list[dict[str, Any]]] = defaultdict(list)
        for earlier in results.decisions().to_pylist():
            standing[earlier["face_id"]].append(earlier)
        for word in (word for word in words if word["face_id"] in paths):
            face = word["face_id"]
            standing[face] = [earlier for earlier in standing[face] if not _replaces(word, earlier, merged)]
            standing[face] += [] if word["decision"] == "undo" else [{"path": paths.get(face)} | word]
        decisions = pa.Table.from_pylist([each for own in standing.values() for each in own], DECISIONS)
        results.manifest.decisions = results.write("decisions", decisions)
        run.rename_all()
    taken = [each["decision"] for each in words if each["face_id"] in paths]
    return {
        "confirmed": taken.count("confirmed"),
        "rejected": taken.count("rejected"),
        "undone": taken.count("undo"),
        "faces_no_longer_there": len(words) - len(taken),
        "of_erased_people": erased,
        "run": results.manifest.run,
    }


def _paths_of(results: Results, faces: list[str]) -> dict[str, str]:
    is_wanted = pc.field("face_id").isin(pa.array(faces, pa.string()))
    found = (
        results.read(bucket, ["path", "status", "face_id"]).filter(is_wanted) for bucket in results.buckets
    )
    return {row["face_id"]: row["path"] for rows in found for row in rows.to_pylist()}


def _replaces(new: dict[str, Any], old: dict[str, Any], merged: dict[str, str]) -> bool:
    """The old decision may be about someone who has since been merged into the person of the new one."""
    both_confirm = new["decision"] == old["decision"] == "confirmed"
    same_person = new["person_id"] == merged.get(old["person_id"], old["person_id"])
    return new["decision"] == "undo" or both_confirm or same_person


def _read_decisions(model: Model, file: Location) -> tuple[list[dict[str, Any]], int]:
    if not file.is_file():
        raise OneShotError(f"{file}: no such file")
    words, erased, tombstones = [], 0, Tombstones.read(model.root)
    for line, (face_id, word, person_id, name) in read_csv(
        file, ["face_id", "decision"], ["person_id", "person"]
    ):
        if not word:
            continue
        try:
            if not (decision := _WORDS.get(word.lower())):
                raise OneShotError(f"the decision is {word!r}; expected confirmed, rejected or undo")
            # Less the guard on a formula.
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
        words.append(
            {
                "face_id": face_id,
                "decision": decision,
                "person_id": person.get("person_id"),
                "name": person.get("name"),
            }
        )
    return words, erased


def _meant_class(model: Model, person_id: str, name: str) -> int:
    """A name that was typed over the page's own wins; one that nobody has now may be from before a rename."""
    by_id, by_name = (classes_called(model, each) if each else [] for each in (person_id, name))
    if by_id and by_name and by_id[0] not in by_name:
        return find_class(model, name)
    if by_id and name and not by_name and not _was_called(model, person_id, name):
        return find_class(model, name)
    return by_id[0] if by_id else find_class(model, name or person_id)


def _was_called(model: Model, person_id: str, name: str) -> bool:
    older = (Model.open(model.root, version) for version in range(model.version - 1, 0, -1))
    return any(each.person(row)["name"] == name for each in older for row in each.rows_of([person_id]))
