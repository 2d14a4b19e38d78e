"""Lists a person's photos, and removes a photo or a person in a way that a rollback undoes."""

from collections.abc import Collection, Mapping
from typing import Any

import pyarrow as pa

from oneshot_dist.commands.people.editing import find_class
from oneshot_dist.commands.people.threshold_change import threshold_change
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.photos import PersonPhotos, cropping_of, id_of_crop, photos_of
from oneshot_dist.formats.model.removals import Removal, digest
from oneshot_dist.formats.model.version import Model, ModelManifest, new_version_folder
from oneshot_dist.formats.records import StoredFile
from oneshot_dist.formats.tables import read_table, write_table
from oneshot_dist.messages import notice


def list_photos(model: Model, who: str) -> list[dict[str, Any]]:
    """Returns the id and the source of each of a person's photos."""
    person = model.person(find_class(model, who))
    held = photos_of(model, [person["person_id"]])[person["person_id"]]
    if held.unlisted:
        notice(f"warning: {_unlisted(model, held)}")
    return [
        {
            "photo_id": photo.photo_id,
            "origin": "trained" if photo.is_trained else "added",
            "source": photo.source,
        }
        for photo in held.listed
    ]


def remove(root: Location, who: str, photo_id: str | None = None) -> dict[str, Any]:
    """Removes one of a person's photos, or else the person, in a new version of the model."""
    before, person = Model.open(root), {}

    def without(model: Model) -> ModelManifest:
        nonlocal before, person
        before, person = model, model.person(find_class(model, who))
        person_id = person["person_id"]
        held = photos_of(model, [person_id])
        if photo_id is None:
            return take_out(model, held, {person_id: None}, f"remove {person_id}").manifest
        _require_removable(model, person["name"], held[person_id], photo_id)
        return take_out(model, held, {person_id: [photo_id]}, f"remove a photo of {person_id}").manifest

    model = Model.revise(root, without)
    row = model.classes_of(pa.array([person["person_id"]]))[0].as_py()
    return {
        "version": model.version,
        "person_id": person["person_id"],
        "name": person["name"],
        "photos_left": 0 if row is None else model.person(row)["photos"],
        "threshold": model.manifest.threshold.value,
        **threshold_change(before, model),
    }


def take_out(
    model: Model,
    held: dict[str, PersonPhotos],
    unwanted: Mapping[str, Collection[str] | None],
    change: str,
    by_hand: bool = True,
) -> Model:
    """Returns a version without the `unwanted` photo ids of each person, where None stands for the person."""
    from oneshot_dist.recognize.enrolment.rebuilding import rebuild  # This loads torch.

    people = [model.person(row) for row in model.classes_of(pa.array(list(unwanted))).to_pylist()]
    removals, leaving = [], set()
    for person in people:
        person_id, photo_ids = person["person_id"], unwanted[person["person_id"]]
        names = sorted(map(digest, {person["name"], *person["labels"]}))
        whole = Removal(person_id=person_id, names=names, cropping=cropping_of(model), by_hand=by_hand)
        if photo_ids is None:
            removals.append(whole)
            leaving.add(person_id)
        elif held[person_id].unlisted and _has_lost_training_photos(model, person_id):
            # The class would be made again from the trained one, which still has the removed photos in it.
            raise OneShotError(
                f"{model.root}: no photo of {person['name']} can be removed; "
                f"{_unlisted(model, held[person_id])}"
            )
        for photo in held[person_id].listed:
            if photo_ids is None or photo.photo_id in photo_ids:
                path = digest(photo.source) if photo.is_trained and photo.source else None
                removals.append(whole.model_copy(update={"photo_id": photo.photo_id, "path": path}))
    manifest = model.manifest
    model = model.draft(
        change,
        removed=[*manifest.removed, *removals],
        enrolled=[_without_photos(model, file, unwanted) for file in manifest.enrolled],
        aliases={
            person_id: aliases
            for person_id, aliases in manifest.aliases.items()
            if manifest.merged.get(person_id, person_id) not in leaving
        },
    )
    left = photos_of(model, unwanted.keys() - leaving) | {person_id: PersonPhotos() for person_id in leaving}
    return rebuild(model, people, left, change)


def _has_lost_training_photos(model: Model, person_id: str) -> bool:
    merged = model.manifest.merged
    return any(
        removal.path and merged.get(removal.person_id, removal.person_id) == person_id
        for removal in model.manifest.removed
    )


def _without_photos(
    model: Model, file: StoredFile, unwanted: Mapping[str, Collection[str] | None]
) -> StoredFile:
    def is_kept(row: dict[str, Any]) -> bool:
        photo_ids = unwanted.get(model.manifest.merged.get(row["person_id"], row["person_id"]), ())
        return photo_ids is not None and id_of_crop(row["jpeg"]) not in photo_ids

    table = read_table(model.root, file)
    if all(kept := list(map(is_kept, table.to_pylist()))):
        return file
    return write_table(model.root, f"{new_version_folder()}/enrolled.parquet", table.filter(kept))


def _require_removable(model: Model, name: str, held: PersonPhotos, photo_id: str) -> None:
    photo_ids = {photo.photo_id for photo in held.listed}
    if photo_id not in photo_ids:
        hint = _unlisted(model, held) if held.unlisted else "`oneshot people photos` lists them"
        raise OneShotError(f"{model.root}: {name} has no photo {photo_id!r}; {hint}")
    if len(photo_ids) == 1 and not held.unlisted:
        raise OneShotError(
            f"{model.root}: {photo_id} is the only photo of {name}. Add another first, or leave out --photo "
            "to remove the person"
        )


def _unlisted(model: Model, held: PersonPhotos) -> str:
    return (
        f"{held.unlisted:,} training photos cannot be listed or removed singly, because the shards at "
        f"{model.training_shards().location} are gone or have changed"
    )
