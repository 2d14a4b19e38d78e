"""Keeps, in a newly trained version, the last version's ids, names, merges, additions and removals."""

import secrets

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.train.class_layout import ClassLayout
from oneshot_dist.formats.model.photos import added_photos, photos_of
from oneshot_dist.formats.model.removals import digest, removed_people
from oneshot_dist.formats.model.version import PEOPLE, Model, rows_of_labels
from oneshot_dist.formats.shards.shard_set import Shards
from oneshot_dist.messages import notice


def people_table(
    class_layout: ClassLayout, names_by_label: pa.ChunkedArray, previous: Model | None
) -> pa.Table:
    """Returns a row for each class, with the id and name that the person had in `previous`.

    A new person gets a random id, which reveals nothing about their name.
    """
    labels, rows = names_by_label.take(class_layout.labels).combine_chunks(), np.arange(class_layout.classes)
    known = previous.active_people() if previous else PEOPLE.empty_table()
    by_label = rows_of_labels(labels, known)
    # A label can also match by name, as when a folder is renamed or made for someone added by hand.
    by_name = pc.index_in(labels, known["name"])
    unclaimed = pc.if_else(pc.is_in(by_name, by_label.drop_null()), None, by_name)
    matched = known.take(pc.coalesce(by_label, unclaimed))
    columns = {
        "person_id": pc.coalesce(matched["person_id"], _unmatched_ids(labels, previous)),
        "name": pc.coalesce(matched["name"], labels),
        "photos": class_layout.photos,
        "low_shot": rows >= class_layout.base,
        "seen": (rows < class_layout.unseen.start) | (rows >= class_layout.unseen.stop),
        "enrolment": pa.repeat("", class_layout.classes),
        "labels": pa.ListArray.from_arrays(np.arange(class_layout.classes + 1), labels),
        "wikidata": matched["wikidata"],
        "source": matched["source"],
    }
    return pa.table(columns, PEOPLE)


def _unmatched_ids(labels: pa.Array, previous: Model | None) -> pa.Array:
    """Returns the id that each label gets if it is nobody enrolled: a removed person's, or a new one."""
    ids = [secrets.token_hex(8) for _ in range(len(labels))]
    if previous and (removed := removed_people(previous.manifest.removed)):
        for row, label in enumerate(labels.to_pylist()):
            if removal := removed.get(digest(label)):
                ids[row] = removal.person_id
    return pa.array(ids)


def reapply_manual_edits(fresh: Model, previous: Model, shards: Shards) -> Model:
    """Joins merged people, enrols every added photo again, and leaves out what was removed."""
    kept = {name: getattr(previous.manifest, name) for name in ("merged", "aliases", "enrolled", "removed")}
    fresh = fresh.draft("train", **kept)
    removed_ids = [removal.person_id for removal in fresh.manifest.removed if not removal.photo_id]
    removed_rows, edited = fresh.rows_of(removed_ids).tolist(), _edited_ids(fresh) - set(removed_ids)
    if not removed_rows and not edited:
        return fresh
    # These load torch.
    from oneshot_dist.recognize.enrolment.rebuilding import rebuild
    from oneshot_dist.recognize.enrolment.revision import retire

    if removed_rows:
        notice(f"{shards.root} holds {len(removed_rows):,} removed people, who are left out.")
        fresh = retire(fresh, removed_rows, "train")
    photos, people = photos_of(fresh, edited, shards), []
    is_edited = pc.field("person_id").isin(pa.array(edited, pa.string()))
    for person in previous.active_people().filter(is_edited).to_pylist():
        held = photos[person["person_id"]]
        if len(held.classes) == 1 and held.classes[0].is_whole and not held.added:
            continue  # The shards now hold exactly this person's photos.
        classes = [fresh.person(trained.row) for trained in held.classes]
        labels = dict.fromkeys(label for row in [*classes, person] for label in row["labels"])
        people.append(person | {"labels": list(labels), "seen": any(row["seen"] for row in classes)})
    return rebuild(fresh, people, photos, "train") if people else fresh


def _edited_ids(fresh: Model) -> set[str]:
    """Returns the people who may have other photos than the one class that training made of them."""
    manifest, ids = fresh.manifest, fresh.people(["person_id"])["person_id"]
    counts = ids.value_counts()
    edited = set(counts.field("values").filter(pc.greater(counts.field("counts"), 1)).to_pylist())
    edited |= added_photos(fresh).keys()
    edited |= {manifest.merged.get(removal.person_id, removal.person_id) for removal in manifest.removed}
    return edited
