"""Runs `people add --results`, which enrols faces that `tag` found in an archive's photos and videos."""

from collections import defaultdict
from itertools import batched
from typing import Any

import pyarrow as pa

from oneshot_dist.commands.people.add.adding import add_crops
from oneshot_dist.commands.people.add.additions import Request
from oneshot_dist.commands.people.editing import classes_called, find_class
from oneshot_dist.commands.people.review import store_decisions
from oneshot_dist.errors import BadImageError, OneShotError
from oneshot_dist.faces.quality import LEAST_QUALITY
from oneshot_dist.faces.recrop import recrop
from oneshot_dist.files.images import encode_crop
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.threshold import can_be_named
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.bucket_tasks import map_buckets
from oneshot_dist.formats.results.columns import DECIDED_FACE, is_among
from oneshot_dist.formats.results.groups import faces_of_group
from oneshot_dist.formats.results.snapshot import Results

_FACES_OF_A_GROUP = 10
_FACES_A_SEARCH = 200
_COLUMNS = [*DECIDED_FACE, "status", "member", "size", "quality"]

type _Face = dict[str, Any]


def add_faces(
    root: Location,
    results_root: Location,
    request: Request,
    face_ids: list[str],
    group: str | None,
    different_person: bool,
) -> dict[str, Any]:
    """Enrols the faces, or the most typical ones of a group, as the request's person."""
    if bool(face_ids) == bool(group):
        raise OneShotError("with --results, give either --face FACE_ID or --group GROUP")
    model, results = Model.open(root), Results.open(results_root)
    model.require_own_results(results)
    size = model.manifest.crop_size
    crops = (
        _group_crops(results, _undisputed(model, results, request, group), group, size)
        if group
        else _chosen_crops(results, face_ids, size)
    )
    request.photos = dict.fromkeys(crops, request.details.get("source"))
    summary = add_crops(root, [request], crops, different_person)
    # Nobody has looked at each face of a group, so those get no decision.
    confirmed = _confirm(Model.open(root), results_root, face_ids, summary["person_id"]) if face_ids else 0
    return summary | {"confirmed": confirmed}


def _chosen_crops(results: Results, face_ids: list[str], size: int) -> dict[str, bytes]:
    """Returns a crop of every face under a note of where it is, or refuses them all."""
    faces = _find_faces(results, face_ids)
    crops: dict[str, bytes] = {}
    for face_id in face_ids:
        if face_id not in faces:
            raise OneShotError(f"{results.root}: has no face {face_id!r}; an export lists each `face_id`")
        try:
            crops |= _crop(results, faces[face_id], size)
        except BadImageError as error:
            raise OneShotError(f"{_place(faces[face_id][0])}: {error.detail}") from None
    return crops


def _undisputed(model: Model, results: Results, request: Request, group: str) -> list[str]:
    """Returns a group's faces, less any that a reviewer said are someone else, or are not this person."""
    rows = classes_called(model, request.person_id or request.details["name"])
    ids, merged = {model.person(row)["person_id"] for row in rows}, model.manifest.merged
    disputed = {
        decision["face_id"]
        for decision in results.decisions().select(["face_id", "decision", "person_id"]).to_pylist()
        if (merged.get(decision["person_id"], decision["person_id"]) in ids)
        != (decision["decision"] == "confirmed")
    }
    return [face_id for face_id in faces_of_group(results, group) if face_id not in disputed]


def _group_crops(results: Results, members: list[str], group: str, size: int) -> dict[str, bytes]:
    """Returns crops of the group's most typical faces, passing over any that cannot be used."""
    crops: dict[str, bytes] = {}
    reason = "its faces are no longer in the results, or reviews say otherwise"
    for face_ids in batched(members, _FACES_A_SEARCH, strict=False):
        faces = _find_faces(results, list(face_ids))
        for copies in filter(None, map(faces.get, face_ids)):
            try:
                crops |= _crop(results, copies, size)
            except BadImageError as error:
                reason = f"{_place(copies[0])}: {error.detail}"
            if len(crops) == _FACES_OF_A_GROUP:
                return crops
    if not crops:
        raise OneShotError(f"{results.root}: no face of group {group} can be enrolled; {reason}")
    return crops


def _crop(results: Results, copies: list[_Face], size: int) -> dict[str, bytes]:
    """Cuts a face out of the first copy of its picture that is still as it was tagged."""
    face, *others = copies
    least_width = results.manifest.min_face
    if not can_be_named([face["width"]], [face["quality"]], least_width)[0]:
        if face["width"] < least_width:
            cause = f"{face['width']} pixels wide, below {least_width}"
        else:
            cause = f"quality {face['quality']:.3f}, below {LEAST_QUALITY}"
        raise BadImageError("unrecognisable", f"the face is unrecognisable ({cause})")
    try:
        return {_place(face): encode_crop(recrop([face], size)[0])}
    except BadImageError:
        if not others:
            raise
        return _crop(results, others, size)


def _place(face: _Face) -> str:
    return f"{face['path']} (face {face['face_id']})"


def _find_faces(results: Results, face_ids: list[str]) -> dict[str, list[_Face]]:
    """Returns the rows of each face that is in the results. Copies of a picture give a row each."""
    tables = [table for _, table in map_buckets(results, _in_bucket, results.buckets, lambda _: (face_ids,))]
    faces = defaultdict(list)
    for face in pa.concat_tables(tables).sort_by("path").to_pylist():
        faces[face["face_id"]].append(face)
    return faces


def _in_bucket(results: Results, bucket: int, face_ids: list[str]) -> pa.Table:
    rows = results.read(bucket, _COLUMNS)
    return rows.filter(is_among(rows["face_id"], face_ids))


def _confirm(model: Model, results_root: Location, face_ids: list[str], person_id: str) -> int:
    """Stores the decisions as a reviewer's would be stored, and returns their number."""
    name = model.person(find_class(model, person_id))["name"]
    rows = [
        {"face_id": face_id, "decision": "confirmed", "person_id": person_id, "name": name}
        for face_id in dict.fromkeys(face_ids)
    ]
    try:
        return store_decisions(model, results_root, rows, "--face")["confirmed"]
    except OneShotError as error:
        raise OneShotError(f"{error}. The faces are enrolled; run this again to confirm them") from None
