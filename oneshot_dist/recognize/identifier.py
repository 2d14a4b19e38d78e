"""Names the faces in one image at a time, in this process."""

from typing import NamedTuple

from oneshot_dist.formats.model.threshold import can_be_named, decide_naming
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.embedder import local_device
from oneshot_dist.recognize.extractor import EmbeddedFaces
from oneshot_dist.recognize.scoring.class_scorer import ClassScorer, decide
from oneshot_dist.spec.base import MIN_FACE


class Face(NamedTuple):
    """A face in an image. The fields mean the same as the columns of the tags table."""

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


class Identifier:
    """Names embedded faces from the people of one model version."""

    def __init__(self, model: Model, device: str) -> None:
        model.require_people()
        self._scorer = ClassScorer(model, local_device(device), range(model.classes))
        self._manifest, self._people = model.manifest, model.people(["person_id", "name"])

    def __call__(self, embedded: EmbeddedFaces) -> list[Face]:
        if not (boxes := embedded.detections.pixel_boxes()):
            return []
        matches = decide(self._scorer.match(embedded.features), self._manifest.scoring.classifier)
        candidates, ntuple_candidates = (
            self._people.take(matches[name].numpy()).to_pylist() for name in ("row", "ntuple_row")
        )
        threshold = self._manifest.threshold
        is_nameable = can_be_named([box[2] for box in boxes], embedded.qualities, MIN_FACE)
        naming = decide_naming(matches["score"].numpy(), threshold.value, threshold.review, is_nameable)
        faces = []
        for at, (box, quality) in enumerate(zip(boxes, embedded.qualities, strict=True)):
            score, candidate = float(matches["score"][at]), candidates[at]
            decision = "named" if naming.named[at] else "review" if naming.review[at] else "unknown"
            person = candidate if decision == "named" else {}
            ntuple = ntuple_candidates[at]["name"], float(matches["ntuple_rank_score"][at])
            matched = candidate["name"], score, *ntuple
            faces.append(Face(*box, decision, person.get("name"), person.get("person_id"), *matched, quality))
        return faces
