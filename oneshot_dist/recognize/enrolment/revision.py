"""Enrols people in a trained model, with no training: new class rows are appended, and old ones retired."""

import secrets
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from torch.nn.functional import normalize

from oneshot_dist.formats.model.classes import Chunk, ClassArrays
from oneshot_dist.formats.model.version import ENROLLED, PEOPLE, REFERENCES, Model
from oneshot_dist.formats.tables import read_table, write_table
from oneshot_dist.messages import notice
from oneshot_dist.recognize.enrolment.crop_features import CropFeatures
from oneshot_dist.recognize.enrolment.learnt_views import with_views
from oneshot_dist.recognize.enrolment.person_features import (
    PersonFeatures,
    combined,
    person_arrays,
    stored_people,
    training_cohort,
)
from oneshot_dist.recognize.enrolment.refit import refitted_threshold

_TAIL_ROWS = 32  # Additions share a chunk up to this size, so that daily ones do not make thousands.


class Enrolment(NamedTuple):
    """One person to enrol, from new photos, from classes that the model has, or from both."""

    person: dict[str, Any]  # person_id, name, labels, wikidata, source
    replaces: list[int]  # classes that are the same person
    photos: list[dict[str, Any]]  # new crops, as rows of ENROLLED
    stored_crops: tuple[bytes, ...] = ()  # further crops, which the model or its shards already hold

    @property
    def crops(self) -> list[bytes]:
        return [*self.stored_crops, *(photo["jpeg"] for photo in self.photos)]


def enrol(
    model: Model, enrolments: list[Enrolment], change: str, features: CropFeatures | None = None
) -> Model:
    """Writes the new classes' files, and returns the model version that the caller must commit."""
    manifest, token = model.manifest, secrets.token_hex(8)
    replaced = [row for enrolment in enrolments for row in enrolment.replaces]
    known = {row: model.person(row) for row in replaced}
    people = []
    for enrolment in enrolments:
        photos = len(enrolment.crops) + sum(known[row]["photos"] for row in enrolment.replaces)
        seen = enrolment.person.get("seen") or any(known[row]["seen"] for row in enrolment.replaces)
        facts = {"photos": photos, "low_shot": photos < manifest.spec["base_photos"], "seen": seen}
        people.append(enrolment.person | facts | {"enrolment": token})
    old_counts = {row: person["photos"] for row, person in known.items()}
    arrays = _class_arrays(model, enrolments, old_counts, features or CropFeatures(model))
    references = [
        {"row": model.classes + number, "jpeg": enrolment.crops[0]}
        for number, enrolment in enumerate(enrolments)
        if not enrolment.replaces
    ]
    tables = {
        "people": pa.Table.from_pylist(people, PEOPLE),
        "references": pa.Table.from_pylist(references, REFERENCES),
        "enrolled": pa.Table.from_pylist(
            [photo for enrolment in enrolments for photo in enrolment.photos], ENROLLED
        ),
    }
    chunks = list(manifest.chunks)
    files = {name: list(getattr(manifest, name)) for name in tables}
    first, folder = model.classes, f"versions/{token}"
    if chunks[-1].first >= manifest.scoring.cohort_classes and chunks[-1].rows + len(people) <= _TAIL_ROWS:
        first, tail = chunks[-1].first, chunks.pop().read(model.root)
        arrays = ClassArrays(*map(np.concatenate, zip(tail, arrays, strict=True)))
        for name, table in tables.items():
            tables[name] = pa.concat_tables([read_table(model.root, files[name].pop()), table])
    for name, table in tables.items():
        files[name].append(write_table(model.root, f"{folder}/{name}.parquet", table))
    chunks.append(Chunk.write(model.root, folder, first, arrays))
    fields = {"gallery": token, "chunks": chunks, "retired": sorted({*manifest.retired, *replaced}), **files}
    model = model.draft(change, **fields)
    return with_views(model.draft(change, threshold=refitted_threshold(model)), model.views(), change)


def retire(model: Model, rows: list[int], change: str) -> Model:
    """Returns a version in which these classes name nobody, for the caller to commit."""
    retired = sorted({*model.manifest.retired, *rows})
    departed = len(retired) - len(model.manifest.retired)
    model = model.draft(change, gallery=secrets.token_hex(8), retired=retired)
    model = model.draft(change, threshold=refitted_threshold(model, departed))
    return with_views(model, model.views(), change)


def _class_arrays(
    model: Model, enrolments: list[Enrolment], old_counts: dict[int, int], crop_features: CropFeatures
) -> ClassArrays:
    stored = stored_people(model, old_counts)
    persons = []
    for enrolment in enrolments:
        new = _new_person(model, enrolment.crops, crop_features) if enrolment.crops else None
        parts = [*(stored[row] for row in enrolment.replaces), *([new] if new else [])]
        if (
            new
            and enrolment.replaces
            and new.centre @ parts[0].centre < model.manifest.threshold.evidence.unlike
        ):
            notice(f"warning: the added photos of {enrolment.person['name']} do not look like the others")
        persons.append(combined(parts))
    ids = [enrolment.person["person_id"] for enrolment in enrolments]
    return person_arrays(model, persons, training_cohort(model, ids))


def _new_person(model: Model, crops: list[bytes], crop_features: CropFeatures) -> PersonFeatures:
    """Describes a person from their new crops alone, as training would see them."""
    scoring, count = model.manifest.scoring, len(crops)
    features = crop_features(crops, views=-(-scoring.ntuple.vectors // count))
    centre = normalize((features if scoring.classifier.views else features[:count]).sum(0), dim=0)
    return PersonFeatures(features[:count], features[count:], centre, centre, count)
