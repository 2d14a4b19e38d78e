"""Chooses the views that each person keeps and gains.

A match is judged against the person's labelled photos alone, never against other views. So a view cannot
bring in further ones, and learning again from the same archive changes nothing.
"""

from collections import defaultdict
from collections.abc import Collection
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from oneshot_dist.commands.learn.candidates import Levels, Survey
from oneshot_dist.errors import BadImageError
from oneshot_dist.faces.recrop import recrop
from oneshot_dist.files.images import encode_crop
from oneshot_dist.files.storage import map_threaded
from oneshot_dist.formats.model.learnt import VIEWS
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.index import encode_vectors
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.messages import notice
from oneshot_dist.recognize.enrolment.crop_features import CropFeatures
from oneshot_dist.recognize.enrolment.person_features import stored_people, unit_vectors
from oneshot_dist.recognize.scoring.scores import paired_scores

View = dict[str, Any]

# A look-alike has many faces near a person, and only a lucky few that are sure. Views are taken back at
# a lower share than they are refused at, so that a person at the border does not change every night.
_ENOUGH_NEAR_FACES, _SURE_SHARE_TO_GAIN, _SURE_SHARE_TO_KEEP = 5, 1 / 5, 1 / 7
_ROUNDING = 0.003  # A score from a stored vector can differ this much from the one in the results.
_READERS = 8


class Selection:
    def __init__(self, model: Model, levels: Levels, found: Survey, results: Results, most: int) -> None:
        self._model, self._labelled, self._levels = model, model.without_views(), levels
        self._found, self._results_id, self._most = found, results.manifest.id, most
        decisions = results.decisions().select(["face_id", "person_id", "decision"])
        self._rejections = [
            rejection | {"confirmed": False, "rejected": True, "vector": None, "results": self._results_id}
            for rejection in decisions.filter(pc.field("decision") == "rejected").to_pylist()
        ]
        self.photos_read = 0

    def views(self) -> pa.Table:
        stored = self._model.views().to_pylist()
        # The model remembers rejections, since another archive may hold the same photo.
        elsewhere = [view for view in stored if view["rejected"] and view["results"] != self._results_id]
        rejections = {_key(view): view for view in self._with_classes([*self._rejections, *elsewhere])}
        by_person = defaultdict(list)
        for view in self._still_valid([view for view in stored if not view["rejected"]]):
            if _key(view) not in rejections:
                by_person[view["person_id"]].append(view)
        for views in by_person.values():  # A merge or a lower setting may have left too many.
            for view in sorted(filter(_is_used, views), key=lambda view: not view["confirmed"])[self._most :]:
                views.remove(view)

        offered = self._offered(by_person, rejections.keys())
        self._read_missing_vectors(offered)
        offered = list(filter(_is_used, offered))
        photos = stored_people(self._labelled, {view["row"]: 1 for view in offered})
        for view, score in zip(offered, self._labelled_scores(offered), strict=True):
            self._consider(view, score, by_person[view["person_id"]], photos[view["row"]].photos)
        kept = [view | {"rejected": False} for views in by_person.values() for view in views]
        return pa.Table.from_pylist([*kept, *rejections.values()], VIEWS)

    def _still_valid(self, views: list[View]) -> list[View]:
        """Returns the views whose faces are still tagged as their person, and still pass for them."""
        tags = {_key(tag): tag["confirmed"] for tag in self._found.tags_of_views.to_pylist()}
        confirmed_here = {face_id for (face_id, _), is_confirmed in tags.items() if is_confirmed}
        valid = []
        for view in self._with_classes(views):
            # Another archive's view gives way only if it is a match, and a human has named the face here.
            is_overruled = not view["confirmed"] and view["face_id"] in confirmed_here
            if view["results"] != self._results_id and not is_overruled:
                valid.append(view)
            elif _key(view) in tags and (view["vector"] or tags[_key(view)] == view["confirmed"]):
                valid.append(view | {"confirmed": tags[_key(view)], "results": self._results_id})
        matches = [view for view in valid if view["vector"] and not view["confirmed"]]
        failed = {
            _key(view)
            for view, score in zip(matches, self._labelled_scores(matches), strict=True)
            if score < self._levels.sure - _ROUNDING
            or (view["results"] == self._results_id and self._has_look_alike(view, _SURE_SHARE_TO_KEEP))
        }
        return [view for view in valid if _key(view) not in failed]

    def _has_look_alike(self, view: View, least_share: float) -> bool:
        sure, near = (counts[view["person_id"]] for counts in (self._found.sure, self._found.near))
        return near >= _ENOUGH_NEAR_FACES and sure < least_share * near

    def _offered(self, by_person: dict[str, list[View]], rejected: Collection[tuple[str, str]]) -> list[View]:
        """Returns the candidates that there may be room for. No more photos are read than could be used."""
        photo_counts = self._labelled.people(["photos"])["photos"].to_numpy()
        candidates, offered = self._with_classes(self._found.candidates.to_pylist()), []
        known = {view["face_id"] for views in by_person.values() for view in views}
        for person_id, faces in groupby(candidates, lambda face: face["person_id"]):
            used = list(filter(_is_used, by_person[person_id]))
            room = self._most - len(used)
            room_if_confirmed = self._most - sum(view["confirmed"] for view in used)
            for face in faces:
                if face["confirmed"]:
                    is_wanted = room_if_confirmed > 0
                else:  # Someone with many labelled photos has little to gain from a guess.
                    is_wanted = room > 0 and photo_counts[face["row"]] < self._most
                    is_wanted = is_wanted and not self._has_look_alike(face, _SURE_SHARE_TO_GAIN)
                if is_wanted and face["face_id"] not in known and _key(face) not in rejected:
                    offered.append(face | {"results": self._results_id, "was_read": not face["vector"]})
                    if not face["vector"]:  # Only a face whose photo must be read takes up room here.
                        room -= 1
                        room_if_confirmed -= 1
        return offered

    def _consider(self, view: View, score: float, views: list[View], photos: Tensor) -> None:
        """Adds the view to a person's, if it is good enough and unlike their views and labelled `photos`."""
        evidence = self._model.manifest.threshold.evidence
        used = list(filter(_is_used, views))
        matches = [other for other in used if not other["confirmed"]]
        if len(used) >= self._most and not (view["confirmed"] and matches):
            return
        # A reviewer saw the face beside the person's photo, but a name in a file may be on the wrong face.
        if view["reviewed"]:
            least = -np.inf
        elif view["confirmed"]:
            least = evidence.unlike
        else:
            least = self._levels.sure - _ROUNDING
        vectors = unit_vectors(pa.array([view["vector"], *(other["vector"] for other in used)]))
        is_duplicate = bool((torch.cat([photos, vectors[1:]]) @ vectors[0] >= evidence.duplicate).any())
        if score < least or is_duplicate:
            if view["was_read"]:  # It is remembered, so that its photo is not read again every night.
                views.append(view | {"vector": None})
            return
        if len(used) >= self._most:
            views.remove(matches[-1])
        views.append(view)

    def _with_classes(self, views: list[View]) -> list[View]:
        """Gives each view its person's present id and class, and leaves out people who have left."""
        merged = self._model.manifest.merged
        ids = [merged.get(view["person_id"], view["person_id"]) for view in views]
        rows = self._model.classes_of(pa.array(ids, pa.string())).to_pylist()
        return [
            view | {"person_id": person_id, "row": row}
            for view, person_id, row in zip(views, ids, rows, strict=True)
            if row is not None
        ]

    def _labelled_scores(self, views: list[View]) -> Tensor:
        if not views:
            return torch.zeros(0)
        centres, offsets = self._labelled.centres_and_offsets(np.array([view["row"] for view in views]))
        features = unit_vectors(pa.array([view["vector"] for view in views]))
        return paired_scores(features, torch.from_numpy(centres), torch.from_numpy(offsets))

    def _read_missing_vectors(self, faces: list[View]) -> None:
        by_path = defaultdict(list)
        for face in faces:
            if not face["vector"]:
                by_path[face["path"]].append(face)
        self.photos_read = len(by_path)
        cropped = [pair for pairs in map_threaded(self._crops, by_path.values(), _READERS) for pair in pairs]
        if cropped:
            vectors = encode_vectors(CropFeatures(self._model)(crop for _, crop in cropped).numpy())
            for (face, _), vector in zip(cropped, vectors.to_pylist(), strict=True):
                face["vector"] = vector

    def _crops(self, faces: list[View]) -> list[tuple[View, bytes]]:
        try:
            return list(
                zip(faces, map(encode_crop, recrop(faces, self._model.manifest.crop_size)), strict=True)
            )
        except BadImageError as error:
            notice(f"warning: nothing is learnt from {faces[0]['path']}: {error.detail}")
            return []


def _key(view: View) -> tuple[str, str]:
    return view["face_id"], view["person_id"]


def _is_used(view: View) -> bool:
    return bool(view["vector"])
