"""Runs `people sync`, which makes a model from a folder or CSV, or brings one into step with it."""

from dataclasses import dataclass, field
from typing import Any

from oneshot_dist.commands.people.add.cropping import MAX_PHOTOS, Crops
from oneshot_dist.commands.people.threshold_change import threshold_change
from oneshot_dist.commands.sync.first_model import create_model, require_same_embedder
from oneshot_dist.commands.sync.folder_people import people_named, people_of_folders
from oneshot_dist.commands.sync.gone_photos import (
    Gone,
    find_gone,
    mark_added_elsewhere,
    remove_gone,
    still_held,
)
from oneshot_dist.commands.sync.new_photos import add_new, with_labels
from oneshot_dist.commands.sync.settings import SyncSettings
from oneshot_dist.commands.sync.source_files import SourceFiles
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.labelled_photos import Listing, list_source
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.photos import PersonPhotos, RemovedPhotos, photos_of
from oneshot_dist.formats.model.synced_files import SyncedFile, read_synced_files, write_synced_files
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.version import Model, ModelManifest, changing
from oneshot_dist.messages import notice


@dataclass
class _Findings:
    """What a sync found, for its summary and for the record of files."""

    files: list[SyncedFile] = field(default_factory=list)
    gone: Gone = field(default_factory=dict)
    left_out: int = 0  # photos that were erased or removed by hand


def sync(root: Location, source: Location, settings: SyncSettings) -> dict[str, Any]:
    """Makes at most one new version of the model, and returns the command's summary."""
    listing = _checked_listing(root, source, settings)
    crops = {} if Model.latest(root) else create_model(root, source, settings)
    before, findings = Model.open(root), _Findings()
    require_same_embedder(before, settings.embedder)
    # The record is written under the same claim as the version, so that no erase comes between them.
    with changing(root) as claim:
        Tombstones.read(root).require_finished()
        record = read_synced_files(root)

        def synced(latest: Model | None) -> ModelManifest:
            nonlocal before, findings
            before = latest or before
            draft, findings = _revised(before, source, listing, record, crops, settings)
            return draft.manifest

        model = Model.commit_claimed(root, synced, claim)
        if (updated := _updated_record(model, record, findings.files)) != record:
            claim.require_held()
            write_synced_files(root, updated)
        return _summary(None if crops else before, model, findings, settings)


def _checked_listing(root: Location, source: Location, settings: SyncSettings) -> Listing:
    if settings.face not in ("dominant", "central"):
        raise OneShotError(f"--face {settings.face}: expected dominant or central")
    if root.is_within(source):
        raise OneShotError(f"{root}: the model cannot lie inside the folder of photos")
    listing = list_source(source)
    if len(listing.photos) > MAX_PHOTOS:
        raise OneShotError(
            f"{source}: has {len(listing.photos):,} photos; sync takes {MAX_PHOTOS:,}, and `oneshot ingest` "
            "with `oneshot train` takes more"
        )
    return listing


def _revised(
    model: Model,
    source: Location,
    listing: Listing,
    record: list[SyncedFile],
    crops: Crops,
    settings: SyncSettings,
) -> tuple[Model, _Findings]:
    """Returns the version to commit, which is `model` itself if nothing has changed."""
    named = people_named(model, listing.names)
    erased_names = _erased_names(model, [name for name in listing.names if name not in named])
    labelled = [(entry, label) for entry, label in listing.photos if label]  # The rest are strangers.
    source_files = SourceFiles(model, source, settings, crops)
    files = source_files.describe([photo for photo in labelled if photo[1] not in erased_names], record)

    held = _photos_held(model, named, record)
    people = people_of_folders(model, files, record, held)
    files = _assigned(model, files, people)
    wanted = _not_removed(model, files, held)
    mark_added_elsewhere(files, record, held)
    gone = find_gone(model, source, files, record, held)
    # A person's folder that is empty may be a disk that is not mounted.
    for name in set(listing.names).difference(label for _, label in labelled):
        if gone.pop(named.get(name, ""), None):
            notice(f"warning: {source / name} is empty, so its photos are kept. Delete it to remove them.")
    if gone and source_files.unreadable:
        notice(f"warning: {min(source_files.unreadable)} cannot be read, so no photo is counted as gone.")
        gone = {}

    # Photos are removed first, so that one that was moved to its right person is not taken for a look-alike.
    if settings.remove and gone:
        model = remove_gone(model, gone, people.values())
        held = _photos_held(model, named, record)
    usable = [file for file in wanted if file.photo_id]
    model = add_new(model, usable, held, source_files, settings.different_person)
    if settings.remove and (replaced := still_held(model, gone)):
        model = remove_gone(model, replaced, people.values())
    model = with_labels(model, people)

    people = people_named(model, listing.names) | people
    for file in files:
        file.person_id = people.get(file.label)
    return model, _Findings(files, gone, left_out=len(labelled) - len(wanted))


def _erased_names(model: Model, names: list[str]) -> set[str]:
    tombstones = Tombstones.read(model.root).of_names(names)
    return {name for name, tombstone in zip(names, tombstones, strict=True) if tombstone}


def _photos_held(model: Model, named: dict[str, str], record: list[SyncedFile]) -> dict[str, PersonPhotos]:
    """Returns everyone's photos or, if those are too many, those of the people whom a sync has met."""
    people = model.active_people(["person_id", "photos"])
    ids = set(people["person_id"].to_pylist())
    if people["photos"].to_numpy().sum() > MAX_PHOTOS:
        recorded = (file.person_id for file in record if file.person_id)
        ids &= {*named.values(), *(model.manifest.merged.get(person_id, person_id) for person_id in recorded)}
    return photos_of(model, ids)


def _assigned(model: Model, files: list[SyncedFile], people: dict[str, str]) -> list[SyncedFile]:
    """Gives each file its folder's person, and drops those of erased people, which must not be recorded."""
    erased = set(model.manifest.erased)
    files = [file for file in files if erased.isdisjoint((file.person_id, people.get(file.label)))]
    for file in files:
        file.person_id = people.get(file.label)
    return files


def _not_removed(model: Model, files: list[SyncedFile], held: dict[str, PersonPhotos]) -> list[SyncedFile]:
    """Returns the files, less those whose photo or person was removed by hand and not added again."""
    removed = RemovedPhotos(model, only_by_hand=True)
    enrolled = {(person_id, photo.photo_id) for person_id, photos in held.items() for photo in photos.listed}
    active = set(model.active_people(["person_id"])["person_id"].to_pylist())

    def is_removed(file: SyncedFile) -> bool:
        if not file.person_id or (file.person_id, file.photo_id) in enrolled:
            return False
        return file.person_id not in active or removed.include(file.person_id, file.label, file.photo_id)

    return [file for file in files if not is_removed(file)]


def _updated_record(model: Model, record: list[SyncedFile], files: list[SyncedFile]) -> list[SyncedFile]:
    """Returns the record with these files. Rows of gone photos stay, as a rollback may bring those back."""
    merged, erased = model.manifest.merged, set(model.manifest.erased)
    readable = [file for file in files if file.content]
    present = {(file.source, file.person_id, file.photo_id) for file in readable}
    sources = {file.source for file in files}

    def stays(file: SyncedFile) -> bool:
        if file.person_id in erased or file.source not in sources:
            return True
        person_id = merged.get(file.person_id or "", file.person_id)
        return bool(person_id and file.photo_id) and (file.source, person_id, file.photo_id) not in present

    return [*filter(stays, record), *readable]


def _summary(
    before: Model | None, model: Model, findings: _Findings, settings: SyncSettings
) -> dict[str, Any]:
    """`before` is None if the model has just been made."""
    old, new = _photo_counts(before) if before else {}, _photo_counts(model)
    gone = findings.gone
    kept = still_held(model, gone) if settings.remove else gone
    kept_paths = sorted(path for photos in kept.values() for path in photos.values())
    removed = sum(map(len, gone.values())) - len(kept_paths)
    skipped = {file.path: file.problem for file in findings.files if file.problem}
    for path, problem in skipped.items():
        notice(f"warning: skipped {path}: {problem}")
    if kept_paths and settings.remove:
        notice("Some gone photos were kept, because their people's folders hold no other usable photo.")
    elif kept_paths:
        notice("The photos that are gone are still enrolled. To remove them, add --remove.")
    threshold = model.manifest.threshold
    if before and threshold.value is None:  # A training has said this itself.
        notice(f"warning: this model names nobody: {threshold.basis}")
    return {
        "version": model.version,
        "created": before is None,
        "people": len(new),
        "new_people": len(new.keys() - old.keys()),
        "new_photos": sum(new.values()) - sum(old.values()) + removed,
        "skipped": len(skipped),
        "erased_or_removed_by_hand": findings.left_out,
        "gone": kept_paths,
        "removed_people": len(old.keys() - new.keys()),
        "removed_photos": removed,
        "threshold": threshold.value,
        **(threshold_change(before, model) if before else {}),
    }


def _photo_counts(model: Model) -> dict[str, int]:
    people = model.active_people(["person_id", "photos"])
    return dict(zip(people["person_id"].to_pylist(), people["photos"].to_pylist(), strict=True))
