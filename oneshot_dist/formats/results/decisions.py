"""Keeps reviewers' decisions on their faces. Decisions are stored apart from matches, to outlast reruns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.faces.boxes import overlaps
from oneshot_dist.faces.finder import WHOLE_IMAGE
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import with_column

_SAME_FACE_OVERLAP = 0.5


def follow_faces(results: Results, old: pa.Table, new: pa.Table) -> bool:
    """Moves decisions to the faces that a file's new rows have in the same place. Returns whether any moved.

    A face's id changes with its box and its file's bytes.
    """
    if not results.manifest.decisions or not len(old):
        return False
    decisions = results.decisions()
    lost = old.filter(
        pc.and_not(pc.is_in(old["face_id"], decisions["face_id"]), pc.is_in(old["face_id"], new["face_id"]))
    )
    moves = {}
    for face in lost.to_pylist():
        others = new.filter((pc.field("path") == face["path"]) & pc.field("face_id").is_valid()).to_pylist()
        others = [other for other in others if _same_picture(face, other)]
        if others and (overlap := overlaps(_boxes([face]), _boxes(others))[0]).max() >= _SAME_FACE_OVERLAP:
            moves[face["face_id"]] = others[overlap.argmax()]["face_id"]
    if moves:
        ids = pa.array([moves.get(face_id, face_id) for face_id in decisions["face_id"].to_pylist()])
        results.manifest.decisions = results.write("decisions", with_column(decisions, "face_id", ids))
    return bool(moves)


def _same_picture(face: dict, other: dict) -> bool:
    # Editing a caption changes the bytes but no pixel, and so no landmark.
    same_pixels = face["detector"] not in WHOLE_IMAGE and face["landmarks"] == other["landmarks"]
    if face["moment"] is not None:  # a detector may choose another frame of the same appearance
        same_video = face["stamp"] == other["stamp"] or same_pixels
        return same_video and other["start"] <= face["moment"] < other["end"]
    return face["member"] == other["member"] and (face["content"] == other["content"] or same_pixels)


def _boxes(faces: list[dict]) -> np.ndarray:
    return np.array([[face[side] for side in ("left", "top", "width", "height")] for face in faces], float)
