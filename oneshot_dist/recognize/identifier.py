"""Names the faces in one image at a time, in this process."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from torch import Tensor

from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.boxes import whole_pixels
from oneshot_dist.faces.detect.geometry import Faces
from oneshot_dist.formats.model.threshold import can_be_named, decide_naming
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.cpu_search import CpuFaceSearch, Detections
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.recognize.embedder import Embedder, local_device
from oneshot_dist.recognize.quality import face_qualities
from oneshot_dist.recognize.scoring.class_scorer import ClassScorer, decide
from oneshot_dist.spec import MIN_FACE


class Face(NamedTuple):
    """The fields mean what the tags table's columns do."""

    left: int
    top: int
    width: int
    height: int
    decision: str
    person: str | None
    person_id: str | None
    candidate: str
    score: float
    ntuple_candidate: str
    ntuple_score: float
    quality: float | None


class EmbeddedFaces(NamedTuple):
    boxes: list[tuple[int, int, int, int]]
    features: Tensor
    qualities: Sequence[float | None]


class FaceExtractor:
    """From an image to its faces' features. Versions with the same detector and embedder can share one."""

    def __init__(self, model: Model, detector: str | None, device: str) -> None:
        manifest, resources = model.manifest, WorkerResources(local_device(device), local_cores())
        self._detector_choice = DetectorChoice.choose(detector, model)
        self._search = CpuFaceSearch(self._detector_choice, manifest.crop_size, resources)
        self._embedder = Embedder.stored(model.root, manifest.embedder, resources)

    def __call__(self, image: bytes | np.ndarray) -> EmbeddedFaces:
        seen = self._search.images([image])[0] if isinstance(image, bytes) else self._search.frame(image)
        if isinstance(seen, BadImageError):
            raise seen
        return self._embed([seen])[0]

    def at_files(self, files: list[bytes]) -> dict[int, EmbeddedFaces]:
        """Faster than one at a time. By position, less the files that cannot be used."""
        usable = {
            at: each for at, each in enumerate(self._search.images(files)) if isinstance(each, Detections)
        }
        return dict(zip(usable, self._embed(list(usable.values())), strict=True))

    def _embed(self, images: list[Detections]) -> list[EmbeddedFaces]:
        boxes = [whole_pixels(image.faces.boxes, image.width, image.height).tolist() for image in images]
        if not any(boxes):
            return [EmbeddedFaces([], Tensor(), []) for _ in images]
        crops = np.concatenate([image.crops for image in images if len(image.crops)])
        faces, features = Faces.joined([image.faces for image in images]), self._embedder(crops)
        qualities: Sequence[float | None] = [None] * len(crops)
        if self._detector_choice.detector:
            qualities = face_qualities(crops, faces.landmarks, faces.confidences)
        spans = pairwise(accumulate(map(len, boxes), initial=0))
        return [
            EmbeddedFaces(image_boxes, features[start:end], qualities[start:end])
            for image_boxes, (start, end) in zip(boxes, spans, strict=True)
        ]


class Identifier:
    def __init__(self, model: Model, device: str) -> None:
        model.require_people()
        self._gallery = ClassScorer(model, local_device(device), range(model.classes))
        self._manifest, self._people = model.manifest, model.people(["person_id", "name"])

    def __call__(self, sighting: EmbeddedFaces) -> list[Face]:
        if not sighting.boxes:
            return []
        matches = decide(self._gallery.match(sighting.features), self._manifest.scoring.classifier)
        candidates, seconds = (
            self._people.take(matches[name].numpy()).to_pylist() for name in ("row", "ntuple_row")
        )
        threshold = self._manifest.threshold
        is_nameable = can_be_named([box[2] for box in sighting.boxes], sighting.qualities, MIN_FACE)
        naming = decide_naming(matches["score"].numpy(), threshold.value, threshold.review, is_nameable)
        faces = []
        for at, (box, quality) in enumerate(zip(sighting.boxes, sighting.qualities, strict=True)):
            score, candidate = float(matches["score"][at]), candidates[at]
            decision = "named" if naming.named[at] else "review" if naming.review[at] else "unknown"
            person = candidate if decision == "named" else {}
            opinions = candidate["name"], score, seconds[at]["name"], float(matches["ntuple_rank_score"][at])
            faces.append(
                Face(*box, decision, person.get("name"), person.get("person_id"), *opinions, quality)
            )
        return faces
