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
# A face continues an appearance if their cosine is this many deviations above the impostors' mean. Less
# is asked of a face in the same place, but still some, since a cut can put someone else there.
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
    frames: Iterable[tuple[Frame, EmbeddedFaces]], file: Row, evidence: Evidence
) -> list[tuple[Row, Tensor]]:
    """Returns a row and a feature for every appearance of a face, in order of start time."""
    ended: list[tuple[Row, Tensor]] = []
    tracks: list[_Appearance] = []
    for frame, faces in frames:
        ended += [track.best() for track in tracks if frame.moment - track.end > _GAP_SECONDS]
        tracks = [track for track in tracks if frame.moment - track.end <= _GAP_SECONDS]
        if not len(faces.features):
            continue
        features, boxes, owners = faces.features.cpu(), faces.detections.faces.boxes, {}
        if tracks:
            means = normalize(torch.stack([track.total for track in tracks]))
            cosines = (normalize(features) @ means.T).numpy()
            in_place = overlaps(boxes, np.stack([track.box for track in tracks])) >= _OVERLAP
            deviations = np.where(in_place, _LIKE_IN_PLACE, _LIKE_ANYWHERE)
            needed = evidence.impostor_mean + evidence.deviation * deviations
            # Unrecognisable faces resemble one another, so only its place can link one to an appearance.
            is_poor = np.array([not is_recognisable(quality) for quality in faces.qualities])
            needed[is_poor[:, None] & ~in_place] = np.inf
            owners = _pair_off(cosines - needed)
        for face, row in enumerate(faces.rows(file | {"moment": frame.moment})):
            if face not in owners:
                owners[face] = len(tracks)
                tracks.append(_Appearance(frame.moment))
            tracks[owners[face]].add(frame, row, boxes[face], features[face])
    ended += [track.best() for track in tracks]
    return sorted(ended, key=lambda face: (face[0]["start"], face[0]["left"]))


def _pair_off(margins: np.ndarray) -> dict[int, int]:
    """Pairs rows with columns greedily, largest margin first, using only positive margins."""
    pairs: dict[int, int] = {}
    for row, column in sorted(np.argwhere(margins > 0).tolist(), key=lambda pair: -margins[pair[0], pair[1]]):
        if row not in pairs and column not in pairs.values():
            pairs[row] = column
    return pairs
