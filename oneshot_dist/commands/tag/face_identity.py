"""Gives a face that was found again the id that it had before, so that decisions about it still hold.

A new id comes from the picture's bytes and the face's box. Both change when a picture is captioned or saved
again, and the box changes with the detector.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from oneshot_dist.errors import BadImageError
from oneshot_dist.faces.boxes import overlaps
from oneshot_dist.faces.finder import WHOLE_IMAGE
from oneshot_dist.faces.quality import face_spectra
from oneshot_dist.faces.recrop import recrop
from oneshot_dist.faces.signature import differing_bits, face_signatures, signature_words
from oneshot_dist.formats.results.columns import DECIDED_FACE, INDEXED_ROWS, as_mask, conformed

Face = dict[str, Any]

_SAME_PLACE_OVERLAP = 0.5
# A decided face is compared with the faces of every file, so it must be more alike to rule out chance.
_MOST_BITS_AT_SAME_PATH, _MOST_BITS_ANYWHERE = 24, 12
_MOST_SHIFT_ANYWHERE = 0.01  # of the face's centre, as a share of the picture's width
_MOST_LANDMARK_SHIFT = 0.015  # as a share of the face's width


class FaceIdentities:
    def __init__(self, decisions: pa.Table, crop_size: int) -> None:
        self._crop_size, self._decided_ids = crop_size, set(decisions["face_id"].to_pylist())
        decided = decisions.select(DECIDED_FACE).filter(decisions["content"].is_valid()).to_pylist()
        self._decided_by_hash: defaultdict[str, list[Face]] = defaultdict(list)
        for face in decided:
            for known_hash in {face["content"], face["file_hash"]} - {None}:
                self._decided_by_hash[known_hash].append(face)
        self._signed = sorted((face for face in decided if face["signature"]), key=_centre)
        self._centres = np.array(list(map(_centre, self._signed)))
        self._words = signature_words([face["signature"] for face in self._signed])

    def with_earlier_ids(self, rows: pa.Table, earlier: pa.Table) -> pa.Table:
        """Returns the `rows` of files that were just searched. `earlier` is what their paths had before."""
        earlier = earlier.filter(as_mask(earlier["face_id"].is_valid()))
        if not len(earlier) and not self._decided_by_hash:
            return rows
        old_by_image, new_by_image = _by_image(earlier), _by_image(rows)
        for image, found in new_by_image.items():
            faces, old_faces = [row for row in found if row["face_id"]], old_by_image.get(image, [])
            taken: set[str] = set()
            unpaired = _take_ids(faces, [old_faces] * len(faces), self._is_same_face, taken)
            _take_ids(unpaired, list(map(self._decided_like, unpaired)), _is_same_place, taken)
            if missed := self._missed_decided_faces(found, old_faces):
                found[:] = [*faces, *missed]
        by_path: defaultdict[str, list[Face]] = defaultdict(list)
        for (path, _), found in new_by_image.items():
            by_path[path] += found
        return conformed(
            pa.Table.from_pylist([row for found in by_path.values() for row in found], rows.schema),
            INDEXED_ROWS,
        )

    def _is_same_face(self, old: Face, new: Face) -> bool:
        """Compares two faces at the same path."""
        if not _is_same_place(old, new):
            return False
        is_same_video = old["moment"] is not None and (old["size"], old["stamp"]) == (
            new["size"],
            new["stamp"],
        )
        if _has_same_bytes(old, new) or is_same_video:
            return True
        if not old["signature"]:  # Format 1 stored none.
            shifts = np.abs(np.subtract(old["landmarks"], new["landmarks"]))
            return old["detector"] not in WHOLE_IMAGE and shifts.max() <= _MOST_LANDMARK_SHIFT * old["width"]
        words = signature_words([old["signature"]])
        if differing_bits(words, new["signature"])[0] <= _MOST_BITS_AT_SAME_PATH:
            return True
        signature = self._signature_at_old_landmarks(old, new)
        return bool(signature and differing_bits(words, signature)[0] <= _MOST_BITS_AT_SAME_PATH)

    def _signature_at_old_landmarks(self, old: Face, new: Face) -> bytes | None:
        """Cuts the face from the new picture as it was cut from the old, as new landmarks shift a crop."""
        if new["moment"] is not None or new["detector"] == old["detector"] in WHOLE_IMAGE:
            return None
        scales = [new[side] / old[side] for side in ("image_width", "image_height")]
        landmarks = (np.reshape(old["landmarks"], (5, 2)) + 0.5) * scales - 0.5
        try:
            crops = recrop([new | {"landmarks": landmarks, "detector": old["detector"]}], self._crop_size)
        except BadImageError:
            return None
        return face_signatures(face_spectra(np.stack(crops)))[0]

    def _decided_like(self, face: Face) -> list[Face]:
        """Returns the decided faces, at any path, that are from the same bytes or look just like this."""
        centre = _centre(face)
        start, end = np.searchsorted(
            self._centres, [centre - _MOST_SHIFT_ANYWHERE, centre + _MOST_SHIFT_ANYWHERE]
        )
        alike = start + np.flatnonzero(
            differing_bits(self._words[start:end], face["signature"]) <= _MOST_BITS_ANYWHERE
        )
        # The images in a tar share their file's hash, but not their faces.
        same_bytes = self._decided_by_hash.get(face["content"], [])
        same_video = self._decided_by_hash.get(face["file_hash"], []) if face["moment"] is not None else []
        return [*same_bytes, *same_video, *(self._signed[number] for number in alike)]

    def _missed_decided_faces(self, found: list[Face], old_faces: list[Face]) -> list[Face]:
        """Returns the faces with decisions that a new detector did not find in the same bytes."""
        file, found_ids = found[0], {row["face_id"] for row in found}
        of_the_file = {name: file[name] for name in ("size", "stamp", "ctime", "extras", "detector")}
        return [
            old | of_the_file
            for old in old_faces
            if old["face_id"] in self._decided_ids
            and old["face_id"] not in found_ids
            and _has_same_bytes(old, file)
        ]


def _take_ids(
    faces: list[Face],
    earlier: list[list[Face]],
    is_same: Callable[[Face, Face], bool],
    taken: set[str],
) -> list[Face]:
    """Gives each face the id of the same face in its list of `earlier` ones, and returns those that got none.

    An id is given only once, and is then added to `taken`.
    """
    pairs = [
        (_overlap(old, face), number, old) for number, face in enumerate(faces) for old in earlier[number]
    ]
    unpaired = dict(enumerate(faces))
    for _, number, old in sorted(pairs, key=lambda pair: -pair[0]):
        if number in unpaired and old["face_id"] not in taken and is_same(old, faces[number]):
            unpaired.pop(number).update(face_id=old["face_id"], never_index=old.get("never_index"))
            taken.add(old["face_id"])
    return list(unpaired.values())


def _by_image(rows: pa.Table) -> dict[tuple[str, str | None], list[Face]]:
    by_image = defaultdict(list)
    for row in rows.to_pylist():
        by_image[row["path"], row["member"]].append(row)
    return by_image


def _has_same_bytes(old: Face, new: Face) -> bool:
    return any(old[name] and old[name] == new[name] for name in ("content", "file_hash"))


def _is_same_place(old: Face, new: Face) -> bool:
    """In a video, a detector may choose another frame of the same appearance."""
    if (old["moment"] is None) != (new["moment"] is None):
        return False
    is_same_time = (
        old["moment"] is None or old["moment"] == new["moment"] or new["start"] <= old["moment"] < new["end"]
    )
    return is_same_time and _overlap(old, new) >= _SAME_PLACE_OVERLAP


def _overlap(old: Face, new: Face) -> float:
    return float(overlaps(_relative_box(old)[None], _relative_box(new)[None])[0, 0])


def _relative_box(face: Face) -> np.ndarray:
    """Returns the box in shares of the picture's sides, which scaling the picture does not change."""
    box = np.array([face[side] for side in ("left", "top", "width", "height")], float)
    return box / ([face["image_width"], face["image_height"]] * 2)


def _centre(face: Face) -> float:
    return (face["left"] + face["width"] / 2) / face["image_width"]
