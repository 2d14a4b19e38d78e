"""Runs `people add`, which enrols people from photos with no training and no cluster."""

import secrets
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from oneshot_dist.commands.people.add.additions import Request
from oneshot_dist.commands.people.add.cropping import MAX_PHOTOS, Crops, Refusal, crop_faces
from oneshot_dist.commands.people.add.look_alikes import LookAlike, find_look_alikes
from oneshot_dist.commands.people.add.trained_photos import Candidates, find_trained
from oneshot_dist.commands.people.lookup import NameLookup
from oneshot_dist.commands.people.threshold_change import threshold_change
from oneshot_dist.errors import OneShotError
from oneshot_dist.faces.labelled_face import FaceChoice
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.photos import RemovedPhotos, added_photos, id_of_crop
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.version import Model, ModelManifest, rows_of_labels
from oneshot_dist.messages import notice
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.recognize.enrolment.crop_features import CropFeatures
from oneshot_dist.recognize.enrolment.revision import Enrolment, enrol


@dataclass
class Plan:
    """Holds what one attempt to commit will do. If another change is committed first, it is made anew."""

    enrolments: list[Enrolment] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # the reason, by path
    look_alikes: list[LookAlike] = field(default_factory=list)
    people: set[str] = field(default_factory=set)  # everyone who was meant, even if they gain no photo


def add(
    root: Location,
    requests: list[Request],
    detector: str | None = None,
    face: FaceChoice = "dominant",
    different_person: bool = False,
) -> dict[str, Any]:
    """Enrols the photos in a new version of the model, and returns the command's summary.

    With one request, a photo that cannot be used is an error. With several, it is skipped and reported.
    `different_person` is the user's assurance that a look-alike is not the person whom they resemble.
    """
    paths = list(dict.fromkeys(path for request in requests for path in request.photos))
    if len(paths) > MAX_PHOTOS:
        raise OneShotError(
            f"there are {len(paths):,} photos to add; it takes {MAX_PHOTOS:,}, and train takes more"
        )
    model, choice = Model.open(root), _checked_choice(face, len(paths))
    detector_choice = DetectorChoice.choose(detector, model)
    crops = crop_faces(model, paths, detector_choice, choice, "Pick one with --face NUMBER")
    return add_crops(root, requests, crops, different_person)


def add_crops(
    root: Location, requests: list[Request], crops: Crops, different_person: bool
) -> dict[str, Any]:
    """Does the work of `add` for photos that have been cropped."""
    before, plan = Model.open(root), Plan()

    def extended(model: Model) -> ModelManifest:
        nonlocal before, plan
        features = CropFeatures(model)
        before, plan = model, plan_additions(model, requests, crops, features, different_person)
        if plan.skipped and (len(requests) == 1 or len(plan.skipped) == len(crops)):
            raise OneShotError("{}: {}".format(*next(iter(plan.skipped.items()))))
        if not (enrolments := plan.enrolments):
            return model.manifest
        whom = enrolments[0].person["person_id"] if len(enrolments) == 1 else f"{len(enrolments)} people"
        return enrol(model, enrolments, f"add {whom}", features).manifest

    model = Model.revise(root, extended)
    for path, reason in plan.skipped.items():
        notice(f"warning: skipped {path}: {reason}")
    return _summary(model, plan) | threshold_change(before, model)


def plan_additions(
    model: Model, requests: list[Request], crops: Crops, features: CropFeatures, different_person: bool
) -> Plan:
    """Works out which crops are new and whom they join, and which must be skipped. It writes nothing."""
    plan = _assign(model, requests, crops, features)
    plan.look_alikes = find_look_alikes(model, plan.enrolments, features)
    if not different_person:
        _skip_look_alikes(plan, crops)
    return plan


def _summary(model: Model, plan: Plan) -> dict[str, Any]:
    enrolments = plan.enrolments
    ids = [enrolment.person["person_id"] for enrolment in enrolments] or list(plan.people)
    return {
        "version": model.version,
        "person_id": ids[0] if len(ids) == 1 else None,
        "new_people": sum(not enrolment.replaces for enrolment in enrolments),
        "known_people": sum(bool(enrolment.replaces) for enrolment in enrolments),
        "photos": sum(len(enrolment.photos) for enrolment in enrolments),
        "skipped": len(plan.skipped),
        "look_alikes": [
            {"person_id": person["person_id"], "like": other["person_id"], "score": round(score, 4)}
            for person, _, other, score in plan.look_alikes
        ],
        "threshold": model.manifest.threshold.value,
    }


def _checked_choice(face: FaceChoice, photos: int) -> FaceChoice:
    if face in ("dominant", "central"):
        return face
    if not str(face).isdecimal():
        raise OneShotError(f"--face {face}: expected dominant, central or a face's number")
    if photos > 1:
        raise OneShotError(f"--face {face}: a number picks a face in one photo, and {photos} were given")
    return int(face)


def _assign(model: Model, requests: list[Request], crops: Crops, features: CropFeatures) -> Plan:
    """Assigns the crops to people. A photo that its person already has is left out, so a rerun is a no-op."""
    skipped = {path: crop.reason for path, crop in crops.items() if isinstance(crop, Refusal)}
    owners, lookup = defaultdict(set), NameLookup(model)
    for person_id, photos in added_photos(model).items():
        for photo in photos:
            owners[hash(photo.jpeg)].add(person_id)
    trained_as = {}
    for number, person_id, trained in _trained_crops(model, lookup, requests, crops, features):
        trained_as[number] = person_id
        for crop in trained:
            owners[hash(crop)].add(person_id)

    tombstones = Tombstones.read(model.root).of_names(request.details.get("name") for request in requests)
    found: dict[str, Enrolment] = {}
    for number, (request, tombstone) in enumerate(zip(requests, tombstones, strict=True)):
        jpegs = {jpeg: path for path in request.photos if isinstance(jpeg := crops[path], bytes)}
        if not jpegs:
            continue
        if number in trained_as:  # The person may have been renamed or merged since.
            row: int | None = lookup.find(trained_as[number])
        else:
            photo_owners = {person for jpeg in jpegs for person in owners[hash(jpeg)]}
            row = _requested_class(model, lookup, request, photo_owners)
        if row is None and tombstone and not request.new:
            reason = "someone of this name was erased; for another person with the same name, add --new"
            skipped |= dict.fromkeys(request.photos, reason)
            continue
        new_person: dict[str, Any] = {"person_id": secrets.token_hex(8), "labels": request.labels}
        known = new_person if row is None else model.person(row)
        person = request.details | {key: value for key, value in known.items() if value is not None}
        entry = found.setdefault(person["person_id"], Enrolment(person, [] if row is None else [row], []))
        entry.photos.extend(
            {"person_id": person["person_id"], "jpeg": jpeg, "source": request.photos[path] or path}
            for jpeg, path in jpegs.items()
            if person["person_id"] not in owners[hash(jpeg)]
        )
    enrolments = [enrolment for enrolment in found.values() if enrolment.photos]
    return Plan(enrolments, skipped, people=set(found))


def _trained_crops(
    model: Model, lookup: NameLookup, requests: list[Request], crops: Crops, features: CropFeatures
) -> list[tuple[int, str, set[bytes]]]:
    """Returns a request's number, a person's id, and the request's crops that this person was trained on."""
    numbers, candidates = [], []
    for number, (request, rows) in enumerate(
        zip(requests, _trained_rows(model, lookup, requests), strict=True)
    ):
        given = [crops[path] for path in request.photos]
        usable = [crop for crop in given if isinstance(crop, bytes)]
        refused = [face for crop in given if isinstance(crop, Refusal) for face in crop.faces]
        for row in rows if usable else ():
            numbers.append(number)
            candidates.append(Candidates(row, usable, refused))
    found, removed = [], RemovedPhotos(model)
    for number, entry, trained in zip(
        numbers, candidates, find_trained(model, candidates, features), strict=True
    ):
        person = model.person(entry.row)
        person_id = model.manifest.merged.get(person["person_id"], person["person_id"])
        # The class still describes what has been removed from it, which may be added again.
        label = person["labels"][0]
        held = {crop for crop in trained if not removed.include(person_id, label, id_of_crop(crop))}
        if held and lookup.exact(person_id):
            found.append((number, person_id, held))
    return found


def _trained_rows(model: Model, lookup: NameLookup, requests: list[Request]) -> list[list[int]]:
    """Returns, for each request, the classes that training made for its name or its person.

    They may have been retired since, but they still describe the training photos and no others.
    """
    trained = model.manifest.scoring.cohort_classes
    names = pa.array([request.details.get("name") for request in requests], pa.string())
    labelled = rows_of_labels(names, model.people(["labels"])[:trained]).to_pylist()
    found = []
    for request, labelled_row in zip(requests, labelled, strict=True):
        called = lookup.called(request.person_id or request.details["name"])
        ids = {model.person(row)["person_id"] for row in called}
        ids |= {old for old, new in model.manifest.merged.items() if new in ids}
        rows = {labelled_row, *(model.rows_of(list(ids)).tolist() if ids else ())}
        found.append(sorted(row for row in rows if row is not None and row < trained))
    return found


def _skip_look_alikes(plan: Plan, crops: Crops) -> None:
    """Moves the photos that look like someone else from the plan's enrolments to its skipped photos."""
    paths = defaultdict(list)
    for path, crop in crops.items():
        if isinstance(crop, bytes):
            paths[crop].append(path)
    refused = set()
    for person, jpegs, other, score in plan.look_alikes:
        reason = (
            f"given for {person['name']}, but looks like {other['name']} (score {score:.2f}). If they are "
            f"one person, add it under that name; if they are two, add --different-person"
        )
        plan.skipped |= {path: reason for jpeg in jpegs for path in paths[jpeg]}
        refused |= {(person["person_id"], jpeg) for jpeg in jpegs}
    for enrolment in plan.enrolments:
        enrolment.photos[:] = [
            photo for photo in enrolment.photos if (photo["person_id"], photo["jpeg"]) not in refused
        ]
    plan.enrolments = [enrolment for enrolment in plan.enrolments if enrolment.photos]
    plan.look_alikes = []


def _requested_class(
    model: Model, lookup: NameLookup, request: Request, photo_owners: set[str]
) -> int | None:
    """Returns the row of the enrolled person whom the request means, or None if they are new."""
    if request.person_id:
        return lookup.find(request.person_id)
    name, wikidata = request.details["name"], request.details.get("wikidata")
    namesakes = {row: model.person(row) for row in lookup.called(name)}
    if again := [row for row, person in namesakes.items() if person["person_id"] in photo_owners]:
        return again[0]
    if wikidata and (row := model.classes_of(pa.array([wikidata]), "wikidata")[0].as_py()) is not None:
        return row
    possible = [row for row, person in namesakes.items() if not (wikidata and person["wikidata"])]
    if request.new or not possible:
        return None
    return possible[0] if len(possible) == 1 else lookup.find(name)
