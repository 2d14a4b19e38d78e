"""Enrols people in a trained model, with no training: new class rows are appended, and old ones retired."""

import secrets
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from oneshot_dist.formats.model.classes import CHUNK_ROWS, Chunk, ClassArrays
from oneshot_dist.formats.model.threshold import Threshold
from oneshot_dist.formats.model.version import ENROLLED, PEOPLE, REFERENCES, Model
from oneshot_dist.formats.tables import read_table, write_table
from oneshot_dist.messages import notice
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.ntuple.classifier import dequantize
from oneshot_dist.recognize.calibration.score_stats import TRIAL_PEOPLE, ScoreStats
from oneshot_dist.recognize.calibration.threshold import fit_threshold
from oneshot_dist.recognize.enrolment.class_features import ClassFeatures
from oneshot_dist.recognize.enrolment.class_rows import Cohort, class_arrays
from oneshot_dist.recognize.enrolment.crop_features import CropFeatures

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
    return model.draft(change, threshold=_threshold(model))


def retire(model: Model, rows: list[int], change: str) -> Model:
    """Returns a version in which these classes name nobody, for the caller to commit."""
    retired = sorted({*model.manifest.retired, *rows})
    departed = len(retired) - len(model.manifest.retired)
    model = model.draft(change, gallery=secrets.token_hex(8), retired=retired)
    return model.draft(change, threshold=_threshold(model, departed))


class PersonFeatures(NamedTuple):
    photos: Tensor
    fillers: Tensor  # stand in for the photos that the n-tuple classifier lacks
    centre: Tensor
    weights: Tensor
    photo_count: int


def _class_arrays(
    model: Model, enrolments: list[Enrolment], old_counts: dict[int, int], crop_features: CropFeatures
) -> ClassArrays:
    scoring, stored = model.manifest.scoring, stored_people(model, old_counts)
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
        photos, fillers, centres, weights, counts = zip(*parts, strict=True)
        shares = torch.tensor(counts).float()
        centre, direction = (normalize(shares @ torch.stack(rows), dim=0) for rows in (centres, weights))
        persons.append(PersonFeatures(torch.cat(photos), torch.cat(fillers), centre, direction, sum(counts)))
    features = [torch.cat([person.photos, person.fillers]) for person in persons]
    sizes = torch.tensor(list(map(len, features)))
    photos_held = torch.tensor([len(person.photos) for person in persons])
    class_features = ClassFeatures(
        share=range(model.classes, model.classes + len(persons)),
        features=torch.cat(features),
        lengths=torch.ones(int(sizes.sum())),
        starts=sizes.cumsum(0) - sizes,
        photos=photos_held,
        averaged=photos_held,
        strangers=features[0][:0],
    )
    means = torch.stack([person.centre for person in persons])
    totals = torch.tensor([person.photo_count for person in persons])
    # The new weights get the base people's norm, as underrepresented-classes promotion would give them.
    promoted = torch.stack([person.weights for person in persons]) * scoring.weight_norm
    return class_arrays(
        class_features, slice(0, len(persons)), promoted, _cohort(model, enrolments), scoring, (means, totals)
    )


def stored_people(model: Model, counts: dict[int, int]) -> dict[int, PersonFeatures]:
    """Returns what is stored of the classes in `counts`, which gives each one's number of photos."""
    found = {}
    for chunk in model.manifest.chunks:
        if rows := [row - chunk.first for row in counts if 0 <= row - chunk.first < chunk.rows]:
            arrays = chunk.read(model.root)
            ends = arrays.photo_counts.cumsum()
            for row in rows:
                photos = arrays.photo_vectors[ends[row] - arrays.photo_counts[row] : ends[row]]
                fillers = arrays.tuple_vectors[row, len(photos) :]
                found[chunk.first + row] = PersonFeatures(
                    photos=dequantize(torch.tensor(photos)),
                    fillers=dequantize(torch.tensor(fillers)),
                    centre=torch.tensor(arrays.centres[row]).float(),
                    weights=normalize(torch.tensor(arrays.weights[row]), dim=0),
                    photo_count=counts[chunk.first + row],
                )
    return found


def _new_person(model: Model, crops: list[bytes], crop_features: CropFeatures) -> PersonFeatures:
    """Describes a person from their new crops alone, as training would see them."""
    scoring, count = model.manifest.scoring, len(crops)
    features = crop_features(crops, views=-(-scoring.ntuple.vectors // count))
    centre = normalize((features if scoring.classifier.views else features[:count]).sum(0), dim=0)
    return PersonFeatures(features[:count], features[count:], centre, centre, count)


def _cohort(model: Model, enrolments: list[Enrolment]) -> Cohort:
    """Returns the cohort that training used, so that new people's scores compare with the others'."""
    members = Cohort.rows(model.manifest.scoring.cohort_classes)
    centres = torch.from_numpy(model.centres(members.numpy()))
    becomes = {
        enrolment.person["person_id"]: model.classes + number for number, enrolment in enumerate(enrolments)
    }
    becomes |= {old: becomes[new] for old, new in model.manifest.merged.items() if new in becomes}
    ids = model.people(["person_id"])["person_id"].take(members.numpy()).to_pylist()
    classes = [becomes.get(person, row) for person, row in zip(ids, members.tolist(), strict=True)]
    is_present = centres.any(1)  # an erased row is zeros
    return Cohort(torch.tensor(classes)[is_present], centres[is_present])


def _threshold(model: Model, departed: int = 0) -> Threshold:
    """Fits the threshold for the new number of people, gathering a small gallery's evidence again."""
    evidence, active_people = model.manifest.threshold.evidence, model.is_active
    if not evidence.from_sample and model.classes <= CHUNK_ROWS:
        chunks = model.manifest.chunks
        photo_files = (chunk.read_file(model.root, "photos") for chunk in chunks)
        vectors, counts = map(np.concatenate, zip(*photo_files, strict=True))
        unseen = np.flatnonzero(active_people & ~model.people(["seen"])["seen"].to_numpy())
        owners = np.repeat(np.arange(model.classes), counts)
        tried = np.isin(owners, unseen[Cohort.rows(len(unseen), TRIAL_PEOPLE)])
        stats = ScoreStats(dequantize(torch.tensor(vectors[tried])), torch.tensor(owners[tried]))
        for chunk in chunks:
            stats.update(*model.active_centres(chunk))
        fresh = stats.evidence(stats.photo_pairs(), Ranks())
        # With fewer people than this, training also had strangers, so its evidence is kept.
        if fresh.people >= 0.9 * (evidence.people - departed):
            evidence = fresh
    return fit_threshold(evidence, model.manifest.threshold.goal, int(active_people.sum()))
