"""Finds the enrolled photos that a source no longer has, and removes them."""

from collections import defaultdict
from collections.abc import Collection

from oneshot_dist.commands.people.removing import take_out
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.photos import PersonPhotos, photos_of
from oneshot_dist.formats.model.synced_files import SyncedFile
from oneshot_dist.formats.model.version import Model

type Gone = dict[str, dict[str, str]]  # by person id and then by photo id, the path that the photo had


def find_gone(
    model: Model,
    source: Location,
    files: list[SyncedFile],
    record: list[SyncedFile],
    held: dict[str, PersonPhotos],
) -> Gone:
    """Returns the photos that came from this source and have left their person's folder.

    A photo that was added from elsewhere is never gone, and nor is one whose file has become unusable.
    """
    present = {(file.person_id, file.photo_id) for file in files}
    listed = {(file.person_id, file.path) for file in files}
    unusable = {file.path for file in files if not file.photo_id}
    paths = defaultdict[str | None, dict[str | None, str]](dict)
    for file in record:
        if file.source == source.url and file.person_id and not file.was_added:
            paths[model.manifest.merged.get(file.person_id, file.person_id)][file.photo_id] = file.path
    gone: Gone = defaultdict(dict)
    for person_id, photos in held.items():
        for photo in photos.listed:
            path = paths[person_id].get(photo.photo_id)
            # A model that `train` made knows its photos' paths before any sync has recorded them.
            is_from_source = photo.is_trained and Location(photo.source or "").is_within(source)
            if not path and is_from_source and (person_id, photo.source) not in listed:
                path = photo.source
            if path and path not in unusable and (person_id, photo.photo_id) not in present:
                gone[person_id][photo.photo_id] = path
    return dict(gone)


def mark_added_elsewhere(
    files: list[SyncedFile], record: list[SyncedFile], held: dict[str, PersonPhotos]
) -> None:
    """Marks the files whose photos this source did not enrol, and so must never remove."""
    recorded = {(file.source, file.photo_id): file.was_added for file in record}
    added_from = {photo.photo_id: photo.source for photos in held.values() for photo in photos.added}
    for file in files:
        is_from_elsewhere = added_from.get(file.photo_id or "", file.path) != file.path
        file.was_added = recorded.get((file.source, file.photo_id), is_from_elsewhere)


def remove_gone(model: Model, gone: Gone, with_folder: Collection[str | None]) -> Model:
    """Returns a version without these photos, and without anyone who is left with no photo and no folder.

    Someone who still has a folder keeps their last photos, until a new one has taken their place.
    """
    held = photos_of(model, gone)
    unwanted: dict[str, Collection[str] | None] = {}
    for person_id, photos in held.items():
        if photos.unlisted or any(photo.photo_id not in gone[person_id] for photo in photos.listed):
            unwanted[person_id] = gone[person_id].keys()
        elif person_id not in with_folder:
            unwanted[person_id] = None
    return take_out(model, held, unwanted, "sync", by_hand=False) if unwanted else model


def still_held(model: Model, gone: Gone) -> Gone:
    """Returns those of the photos that this version still has."""
    held = photos_of(
        model, [person_id for person_id in gone if model.is_active[model.rows_of([person_id])].any()]
    )
    left = {
        person_id: {
            photo.photo_id: gone[person_id][photo.photo_id]
            for photo in photos.listed
            if photo.photo_id in gone[person_id]
        }
        for person_id, photos in held.items()
    }
    return {person_id: photos for person_id, photos in left.items() if photos}
