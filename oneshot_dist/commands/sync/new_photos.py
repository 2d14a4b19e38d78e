"""Enrols the photos of a source that their people do not have yet."""

import pyarrow as pa

from oneshot_dist.commands.people.add.additions import Request
from oneshot_dist.commands.people.editing import with_details
from oneshot_dist.commands.sync.source_files import SourceFiles
from oneshot_dist.formats.model.photos import PersonPhotos
from oneshot_dist.formats.model.synced_files import SyncedFile
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.records import fingerprint


def add_new(
    model: Model,
    files: list[SyncedFile],
    held: dict[str, PersonPhotos],
    source_files: SourceFiles,
    different_person: bool,
) -> Model:
    """Returns a version with the new ones among these usable files. A skipped file's row says why."""
    new = _not_held(model, files, held)
    # A look-alike stays skipped while nothing changes, and so need not be decoded every night.
    attempt = _attempt(model, new, different_person)
    if all(file.tried_with == attempt for file in new):
        return model
    # These load torch.
    from oneshot_dist.commands.people.add.adding import plan_additions
    from oneshot_dist.recognize.enrolment.crop_features import CropFeatures
    from oneshot_dist.recognize.enrolment.revision import enrol

    crops, features = source_files.crop(new), CropFeatures(model)
    plan = plan_additions(model, _requests(new), crops, features, different_person)
    if plan.enrolments:
        model = enrol(model, plan.enrolments, "sync", features)
    enrolled = {crop for enrolment in plan.enrolments for crop in enrolment.crops}
    passed_over = [file for file in new if file.photo_id and crops[file.path] not in enrolled]
    attempt = _attempt(model, passed_over, different_person)
    for file in passed_over:
        file.problem, file.tried_with = plan.skipped.get(file.path), attempt
    return model


def with_labels(model: Model, people: dict[str, str]) -> Model:
    """Returns a version in which people also have their renamed folders' names as labels.

    A later training or erase then knows whose those folders are.
    """
    rows = model.classes_of(pa.array(list(people.values()), pa.string())).to_pylist()
    enrolled = {label: row for label, row in zip(people, rows, strict=True) if row is not None}
    known = model.people(["name", "labels"]).take(pa.array(list(enrolled.values()), pa.int64())).to_pylist()
    details: dict[int, dict[str, list[str]]] = {}
    for (label, row), person in zip(enrolled.items(), known, strict=True):
        if label not in (person["name"], *person["labels"]):
            details.setdefault(row, {"labels": person["labels"]})["labels"].append(label)
    return with_details(model, details, "sync")


def _not_held(model: Model, files: list[SyncedFile], held: dict[str, PersonPhotos]) -> list[SyncedFile]:
    """Returns the files whose photos nobody has. One that someone else has is marked as skipped."""
    holders: dict[str | None, list[str]] = {}
    for person_id, photos in held.items():
        for photo in photos.listed:
            holders.setdefault(photo.photo_id, []).append(person_id)
    for file in (file for file in files if file.photo_id in holders):
        file.problem = file.tried_with = None
        if file.person_id not in holders[file.photo_id]:
            holder = model.person(model.rows_of(holders[file.photo_id][:1])[-1])["name"]
            file.problem = (
                f"given for {file.label}, but it is enrolled as {holder}. To move it, leave it in only one "
                "folder and add --remove"
            )
    return [file for file in files if file.photo_id not in holders]


def _attempt(model: Model, files: list[SyncedFile], different_person: bool) -> str:
    """Returns a fingerprint of all that decides whether these files are enrolled."""
    photos = sorted((file.label, file.content) for file in files)
    return fingerprint(model.manifest.gallery, model.manifest.threshold.value, photos, different_person)


def _requests(files: list[SyncedFile]) -> list[Request]:
    requests: dict[str, Request] = {}
    for file in files:
        if file.person_id:
            request = requests.setdefault(file.person_id, Request({}, {}, file.person_id))
        else:
            newcomer = Request({"name": file.label}, {}, new=True, labels=[file.label])
            request = requests.setdefault(file.label, newcomer)
        request.photos[file.path] = None
    return list(requests.values())
