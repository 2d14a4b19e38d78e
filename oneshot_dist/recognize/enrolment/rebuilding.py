"""Makes people's classes again from the photos that they have now, after a removal or a new training."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.formats.model.photos import PersonPhotos
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.enrolment.learnt_views import with_views
from oneshot_dist.recognize.enrolment.revision import Enrolment, enrol, retire


def rebuild(
    model: Model, people: list[dict[str, Any]], photos: dict[str, PersonPhotos], change: str
) -> Model:
    """Returns the version to commit. Anyone who has no photo left is retired."""
    enrolments = []
    for person in people:
        held = photos[person["person_id"]]
        # A class that has lost no photo is used as it is, which keeps its trained weights.
        whole = [trained.row for trained in held.classes if trained.is_whole]
        loose = [photo for trained in held.classes if not trained.is_whole for photo in trained.photos or ()]
        crops = tuple(photo.jpeg for photo in [*loose, *held.added])
        if whole or crops:
            enrolments.append(Enrolment(person, whole, [], crops))
    ids = [person["person_id"] for person in people]
    # A photo that is gone may be what admitted a learnt view, so only the confirmed ones of its person stay.
    is_affected = pc.field("person_id").isin(pa.array(ids, pa.string()))
    views = model.views().filter(~is_affected | pc.field("confirmed") | pc.field("rejected"))
    model = retire(model, model.rows_of(ids).tolist(), change)
    return with_views(enrol(model, enrolments, change) if enrolments else model, views, change)
