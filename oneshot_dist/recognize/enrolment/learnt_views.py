"""Makes the class rows of people who have views from an archive, from their own rows and those views."""

import secrets

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch.nn.functional import normalize

from oneshot_dist.formats.model.classes import ClassArrays
from oneshot_dist.formats.model.learnt import LEARNT_CLASSES, VIEWS, Learnt
from oneshot_dist.formats.model.version import Model, new_version_folder
from oneshot_dist.formats.records import fingerprint
from oneshot_dist.formats.results.columns import run_bounds
from oneshot_dist.formats.tables import with_column
from oneshot_dist.recognize.enrolment.person_features import (
    PersonFeatures,
    combined,
    person_arrays,
    stored_people,
    training_cohort,
    unit_vectors,
)
from oneshot_dist.recognize.enrolment.refit import refitted_threshold
from oneshot_dist.recognize.scoring.scores import paired_scores

# Views are chosen for being like the person, so strangers who are like them gain from them too. A mean of
# views must therefore score this many impostor deviations higher than a mean of as many labelled photos.
_VIEWS_OFFSET = 0.5


def with_views(model: Model, views: pa.Table, change: str) -> Model:
    """Writes the files of a version that has exactly these views, and returns it for the caller to commit.

    Views follow a person who was merged, and go with one who is no longer in the model.
    """
    merged = model.manifest.merged
    ids = pa.array([merged.get(person, person) for person in views["person_id"].to_pylist()], pa.string())
    views = with_column(
        with_column(views.select(VIEWS.names), "person_id", ids), "row", model.classes_of(ids)
    )
    views = views.filter(views["row"].is_valid()).sort_by([("row", "ascending"), ("face_id", "ascending")])
    if views.equals(model.views()):
        return model
    before, labelled = model.active_enrolments(), model.without_views()
    model = model.draft(change, learnt=_written(labelled, views) if len(views) else None)
    if not model.active_enrolments().equals(before):
        model = model.draft(change, gallery=secrets.token_hex(8))
    return model.draft(change, threshold=refitted_threshold(model))


def _written(labelled: Model, views: pa.Table) -> Learnt:
    used = views.filter(views["vector"].is_valid())
    bounds = run_bounds(used["row"])
    rows = used["row"].take(bounds[:-1]).to_pylist()
    face_ids = np.split(used["face_id"].to_numpy(), bounds[1:-1]) if rows else []
    classes = pa.table([rows, [fingerprint(ids.tolist()) for ids in face_ids]], schema=LEARNT_CLASSES)
    arrays = _arrays(labelled, rows, used, np.diff(bounds))
    return Learnt.write(labelled.root, new_version_folder(), views, classes, arrays)


def _arrays(labelled: Model, rows: list[int], views: pa.Table, counts: np.ndarray) -> ClassArrays:
    if not rows:
        return ClassArrays(*(np.zeros(0, np.float32) for _ in ClassArrays._fields))
    photo_counts = pc.take(labelled.people(["photos"])["photos"], rows).to_pylist()
    stored = stored_people(labelled, dict(zip(rows, photo_counts, strict=True)))
    persons = []
    for row, features in zip(rows, unit_vectors(views["vector"]).split(counts.tolist()), strict=True):
        centre = normalize(features.sum(0), dim=0)
        persons.append(
            combined([stored[row], PersonFeatures(features, features[:0], centre, centre, len(features))])
        )
    ids = labelled.people(["person_id"])["person_id"].take(rows).to_pylist()
    arrays = person_arrays(labelled, persons, training_cohort(labelled, ids))
    if (scoring := labelled.manifest.scoring).classifier.corrected:
        shares = counts / (counts + np.array(photo_counts))
        arrays.offsets[:] += _VIEWS_OFFSET * scoring.impostor_spread * shares
    # The nearest-photo classifier keeps to the labelled photos.
    return arrays._replace(
        photo_vectors=arrays.photo_vectors[:0], photo_counts=np.zeros_like(arrays.photo_counts)
    )


def scores_without_themselves(model: Model) -> pa.Table:
    """Returns each view's `face_id` and `person_id`, and the `score` that it would get if it were no view."""
    views = model.views()
    views, scores = views.filter(views["vector"].is_valid()), torch.zeros(0)
    if len(views):
        rows, features = views["row"].to_numpy(), unit_vectors(views["vector"])
        owners = torch.tensor(np.unique(rows, return_inverse=True)[1])
        sums = torch.zeros_like(features).index_add_(0, owners, features)[owners]
        photos = model.people(["photos"])["photos"].to_numpy()[rows, None]
        labelled = torch.tensor(photos * model.without_views().centres(rows), dtype=torch.float32)
        offsets = torch.from_numpy(model.centres_and_offsets(rows)[1])
        scores = paired_scores(features, normalize(labelled + sums - features), offsets)
    return views.select(["face_id", "person_id"]).append_column("score", [scores.numpy()])
