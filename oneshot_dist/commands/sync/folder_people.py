"""Works out whom each folder of a source stands for. A name in a CSV is treated as a folder."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import pyarrow as pa

from oneshot_dist.commands.people.lookup import NameLookup
from oneshot_dist.formats.model.photos import PersonPhotos
from oneshot_dist.formats.model.removals import digest, removed_people
from oneshot_dist.formats.model.synced_files import SyncedFile
from oneshot_dist.formats.model.version import Model, rows_of_labels
from oneshot_dist.formats.tables import look_up
from oneshot_dist.messages import notice


def people_named(model: Model, labels: list[str]) -> dict[str, str]:
    """Returns the id of the enrolled person who has each label or, failing that, has it as their name."""
    people, wanted = model.active_people(["person_id", "name", "labels"]), pa.array(labels, pa.string())
    by_label = people["person_id"].take(rows_of_labels(wanted, people)).to_pylist()
    by_name = look_up(wanted, people["name"], people["person_id"]).to_pylist()
    found = zip(labels, by_label, by_name, strict=True)
    return {label: first or second for label, first, second in found if first or second}


def people_of_folders(
    model: Model, files: list[SyncedFile], record: list[SyncedFile], held: dict[str, PersonPhotos]
) -> dict[str, str]:
    """Returns the person id of each label, except those of new people.

    The id may be that of someone who was erased or removed by hand, whom a sync must not bring back.
    """
    labels = sorted({file.label for file in files})
    named, holders = people_named(model, labels), _photo_holders(model, files, held)
    found, removed = dict(named), removed_people(model.manifest.removed)
    for label in (label for label in labels if label not in named):
        if (removal := removed.get(digest(label))) and removal.by_hand:
            found[label] = removal.person_id

    # A folder with an unknown name is a renamed one if it has most of a lost folder's photos, or most of the
    # photos of someone with no folder. A photo that was only moved out of the wrong folder makes neither.
    successors, has_folder = _successors(files, record), set(found.values())
    unknown = [label for label in labels if label not in found and holders[label]]
    for label in sorted(unknown, key=lambda label: -max(holders[label].values())):
        ((person_id, _),) = holders[label].most_common(1)
        if person_id not in has_folder or label in successors:
            found[label] = person_id
            has_folder.add(person_id)
            if person_id in held:
                name = model.person(model.rows_of([person_id])[-1])["name"]
                notice(f"{label} has the photos of {name}, so it is taken for their folder.")
    return found | _people_named_alike(
        model, [label for label in labels if label not in found], found.values()
    )


def _successors(files: list[SyncedFile], record: list[SyncedFile]) -> set[str]:
    """Returns, for each folder that is no longer there, the one that now has most of its photos."""
    label_now = {file.content: file.label for file in files}
    labels = {file.label for file in files}
    moved_to: dict[str, Counter[str]] = defaultdict(Counter)
    for file in record:
        if file.label not in labels and file.content in label_now:
            moved_to[file.label][label_now[file.content]] += 1
    return {counts.most_common(1)[0][0] for counts in moved_to.values()}


def _photo_holders(
    model: Model, files: list[SyncedFile], held: dict[str, PersonPhotos]
) -> dict[str, Counter[str]]:
    """Counts, for each label, how many of its photos each person has or had."""
    manifest = model.manifest
    removed = {removal.person_id for removal in removed_people(manifest.removed).values() if removal.by_hand}
    barred = removed | set(manifest.erased)
    holder = {photo.photo_id: person_id for person_id, photos in held.items() for photo in photos.listed}
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for file in files:
        earlier = manifest.merged.get(file.person_id or "", file.person_id or "")
        if file.photo_id in holder:
            counts[file.label][holder[file.photo_id]] += 1
        elif earlier in barred or (earlier in held and held[earlier].unlisted):
            counts[file.label][earlier] += 1
    return counts


def _people_named_alike(model: Model, labels: list[str], taken: Iterable[str]) -> dict[str, str]:
    """Matches labels by alias, or with case and accents ignored, to people who have no folder yet."""
    lookup, has_folder, found = NameLookup(model), set(taken), {}
    for label in labels:
        ids = [model.person(row)["person_id"] for row in lookup.called(label)]
        if len(ids) == 1 and ids[0] not in has_folder:
            found[label] = ids[0]
            has_folder.add(ids[0])
    return found
