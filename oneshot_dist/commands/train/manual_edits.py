"""Keeps, in a newly trained version, the last version's ids, names, merges and manually added photos."""

import secrets
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.train.class_layout import ClassLayout
from oneshot_dist.formats.model.version import PEOPLE, Model, rows_of_labels
from oneshot_dist.formats.tables import read_table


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
        "person_id": pc.coalesce(matched["person_id"], pa.array([secrets.token_hex(8) for _ in rows])),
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


def reapply_manual_edits(fresh: Model, previous: Model) -> Model:
    """Joins the classes of people who were merged, and enrols again every manually added photo."""
    merged, photos = previous.manifest.merged, defaultdict(list)
    for file in previous.manifest.enrolled:
        for photo in read_table(previous.root, file).to_pylist():
            photos[merged.get(photo["person_id"], photo["person_id"])].append(photo)
    fresh, people = (
        fresh.draft("train", merged=merged, aliases=previous.manifest.aliases),
        fresh.people(["person_id", "labels"]),
    )
    counts = people["person_id"].value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    if not (ids := sorted({*photos, *repeated.to_pylist()})):
        return fresh
    from oneshot_dist.recognize.enrolment.revision import (  # This loads torch.
        Enrolment,
        enrol,
    )

    classes = defaultdict(list)
    for row in np.flatnonzero(pc.is_in(people["person_id"], pa.array(ids))).tolist():
        classes[people["person_id"][row].as_py()].append(row)
    enrolments = []
    for person in previous.active_people().filter(pc.field("person_id").isin(ids)).to_pylist():
        rows = classes[person["person_id"]]
        labels = [label for row in rows for label in people["labels"][row].as_py()]
        enrolments.append(Enrolment(person | {"labels": labels}, rows, photos[person["person_id"]]))
    return enrol(fresh, enrolments, "train")
