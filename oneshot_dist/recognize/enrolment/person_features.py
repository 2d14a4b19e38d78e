"""Describes a person by their features, and turns that into the arrays of a class."""

from typing import NamedTuple

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.functional import normalize

from oneshot_dist.formats.model.classes import ClassArrays
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.index import decode_vectors
from oneshot_dist.ntuple.classifier import dequantize
from oneshot_dist.recognize.enrolment.class_features import ClassFeatures
from oneshot_dist.recognize.enrolment.class_rows import Cohort, class_arrays


class PersonFeatures(NamedTuple):
    photos: Tensor
    fillers: Tensor  # stand in for the photos that the n-tuple classifier lacks
    centre: Tensor
    weights: Tensor
    photo_count: int


def combined(parts: list[PersonFeatures]) -> PersonFeatures:
    """Joins several descriptions of one person, each weighted by its number of photos."""
    photos, fillers, centres, weights, counts = zip(*parts, strict=True)
    shares = torch.tensor(counts).float()
    centre, direction = (normalize(shares @ torch.stack(rows), dim=0) for rows in (centres, weights))
    return PersonFeatures(torch.cat(photos), torch.cat(fillers), centre, direction, sum(counts))


def person_arrays(model: Model, persons: list[PersonFeatures], cohort: Cohort) -> ClassArrays:
    """Returns the arrays of these people, as if their classes came after all of the model's."""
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
    promoted = torch.stack([person.weights for person in persons]) * model.manifest.scoring.weight_norm
    return class_arrays(
        class_features, slice(0, len(persons)), promoted, cohort, model.manifest.scoring, (means, totals)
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


def training_cohort(model: Model, person_ids: list[str]) -> Cohort:
    """Returns the cohort that training used, so that new people's scores compare with the others'.

    `person_ids` are the people whose arrays are being made, who must not be their own impostors.
    """
    members = Cohort.rows(model.manifest.scoring.cohort_classes)
    centres = torch.from_numpy(model.without_views().centres(members.numpy()))
    becomes = {person_id: model.classes + number for number, person_id in enumerate(person_ids)}
    becomes |= {old: becomes[new] for old, new in model.manifest.merged.items() if new in becomes}
    ids = model.people(["person_id"])["person_id"].take(members.numpy()).to_pylist()
    classes = [becomes.get(person, row) for person, row in zip(ids, members.tolist(), strict=True)]
    is_present = centres.any(1)  # an erased row is zeros
    return Cohort(torch.tensor(classes)[is_present], centres[is_present])


def unit_vectors(vectors: pa.Array | pa.ChunkedArray) -> Tensor:
    """Returns the directions of one or more vectors that are stored as the index stores them."""
    return normalize(torch.from_numpy(decode_vectors(vectors)))
