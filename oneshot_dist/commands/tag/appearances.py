"""Follows faces through a video's sampled frames, so that each appearance is named once."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from oneshot_dist.faces.boxes import overlaps
from oneshot_dist.faces.quality import is_recognisable
from oneshot_dist.files.video import Frame
from oneshot_dist.formats.model.threshold import Evidence
from oneshot_dist.recognize.cpu_search import Row
from oneshot_dist.recognize.extractor import EmbeddedFaces

_GAP_SECONDS = 1.0  # a face may be missed for this long
_OVERLAP = 0.2
# In deviations of the impostor scores: a face continues an appearance if it is this much like it
# and in the same place, or that much like it anywhere. A cut can put someone else in the same place.
_LIKE_IN_PLACE, _LIKE_ANYWHERE = 2.5, 4.5
_FACES_KEPT = 64


@dataclass
class _Appearance:
    start: float
    end: float = 0
    box: np.ndarray = field(default_factory=lambda: np.zeros(4))
    total: Tensor = field(default_factory=lambda: torch.zeros(1))
    faces: list[tuple[Row, Tensor]] = field(default_factory=list)
    is_recognisable: bool = False  # Once a face of it is recognisable, only such faces are kept.

    def add(self, frame: Frame, row: Row, box: np.ndarray, feature: Tensor) -> None:
        self.end, self.box, self.total = frame.until, box, self.total + normalize(feature, dim=0)
        if is_recognisable(row["quality"]):
            if not self.is_recognisable:
                self.faces, self.is_recognisable = [], True
        elif self.is_recognisable:
            return
        self.faces = [*self.faces[:: 2 if len(self.faces) == _FACES_KEPT else 1], (row, feature)]

    def best(self) -> tuple[Row, Tensor]:
        """Returns the most typical of the kept faces. It alone is scored."""
        typical = normalize(torch.stack([feature for _, feature in self.faces])) @ self.total
        row, feature = self.faces[int(typical.argmax())]
        return row | {"start": self.start, "end": self.end}, feature


def appearances(
    frames: Iterable[tuple[Frame, EmbeddedFaces]], file: Row, strangers: Evidence
) -> list[tuple[Row, Tensor]]:
    """A row and a feature for each, in order of their starts."""
    ended: list[tuple[Row, Tensor]] = []
    current: list[_Appearance] = []
    for frame, faces in frames:
        ended += [each.best() for each in current if frame.moment - each.end > _GAP_SECONDS]
        current = [each for each in current if frame.moment - each.end <= _GAP_SECONDS]
        if not len(faces.features):
            continue
        features, boxes, owners = faces.features.cpu(), faces.detections.faces.boxes, {}
        if current:
            cosines = (
                normalize(features) @ normalize(torch.stack([each.total for each in current])).T
            ).numpy()
            in_place = overlaps(boxes, np.stack([each.box for each in current])) >= _OVERLAP
            needed = strangers.impostor_mean + strangers.deviation * np.where(
                in_place, _LIKE_IN_PLACE, _LIKE_ANYWHERE
            )
            # Unrecognisable faces resemble one another, so only its place can link one to an appearance.
            is_poor = np.array([not is_recognisable(quality) for quality in faces.qualities])
            needed[is_poor[:, None] & ~in_place] = np.inf
            owners = _pair_off(cosines - needed)
        for face, row in enumerate(faces.rows(file | {"moment": frame.moment})):
            if face not in owners:
                owners[face] = len(current)
                current.append(_Appearance(frame.moment))
            current[owners[face]].add(frame, row, boxes[face], features[face])
    return sorted(
        ended + [each.best() for each in current], key=lambda each: (each[0]["start"], each[0]["left"])
    )


def _pair_off(merits: np.ndarray) -> dict[int, int]:
    """Rows to columns, the best pairs first, among those of positive merit."""
    pairs: dict[int, int] = {}
    for row, column in sorted(np.argwhere(merits > 0).tolist(), key=lambda pair: -merits[pair[0], pair[1]]):
        if row not in pairs and column not in pairs.values():
            pairs[row] = column
    return pairs
