"""Gives a face that was found again the id that it had before, so that decisions about it still hold.

A new id comes from the picture's bytes and the face's box. Both change when a picture is captioned or saved
again, and the box changes with the detector.
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from oneshot_dist.errors import BadImageError
from oneshot_dist.faces.boxes import overlaps
from oneshot_dist.faces.finder import WHOLE_IMAGE
from oneshot_dist.faces.quality import face_spectra
from oneshot_dist.faces.recrop import recrop
from oneshot_dist.faces.signature import differing_bits, face_signatures, signature_words
from oneshot_dist.files.images import content_hash
from oneshot_dist.formats.results.columns import DECIDED_FACE, as_mask

Face = dict[str, Any]

_SAME_PLACE_OVERLAP = 0.5
# These count the bits in which two signatures differ. docs/tagging.md has the measurements behind them.
_SAME_PHOTO_BITS, _WORTH_A_LOOK_BITS = 14, 28
_MOST_CENTRE_SHIFT = 0.03  # as a share of the picture's width
_MOST_SCORE_SHIFT = 0.1  # between two frames of one appearance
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
        if not len(earlier) and not self._decided_ids:
            return rows
        old_by_image, new_by_image = _by_image(earlier), _by_image(rows)
        faces = [row for found in new_by_image.values() for row in found if row["face_id"]]
        taken: set[tuple] = set()
        faces = self._take_ids(faces, [old_by_image.get(_image_of(face), []) for face in faces], taken)
        for face in self._take_ids(faces, list(map(self._decided_like, faces)), taken):
            # A decision whose file was absent when the results were migrated has nothing but its id.
            if (old_id := _id_in_format_1(face)) in self._decided_ids and (
                *_image_of(face),
                old_id,
            ) not in taken:
                face["face_id"] = old_id

        by_path: defaultdict[str, list[Face]] = defaultdict(list)
        for image, found in new_by_image.items():
            missed = self._missed_decided_faces(found, old_by_image.get(image, []))
            by_path[image[0]] += [*(row for row in found if row["face_id"] or not missed), *missed]
        return pa.Table.from_pylist([row for found in by_path.values() for row in found], rows.schema)

    def _take_ids(self, faces: list[Face], earlier: list[list[Face]], taken: set[tuple]) -> list[Face]:
        """Gives each face the id of the same face in its list of `earlier` ones. Returns those that got none.

        An id is given only once in an image, and is then added to `taken`.
        """
        pairs = [
            (old, face)
            for face, olds in zip(faces, earlier, strict=True)
            for old in olds
            if _is_same_place(old, face)
        ]
        same, in_doubt = [], defaultdict(list)
        for old, new in pairs:
            if _is_plainly_same(old, new):
                same.append((old, new))
            elif old["signature"] and new["moment"] is None:
                in_doubt[new["path"]].append((old, new))
        for pairs_of_file in in_doubt.values():
            same += self._same_at_old_landmarks(pairs_of_file)

        unpaired = {id(face): face for face in faces}
        for old, new in sorted(same, key=lambda pair: -_overlap(*pair)):
            if id(new) in unpaired and (key := (*_image_of(new), old["face_id"])) not in taken:
                unpaired.pop(id(new)).update(face_id=old["face_id"], never_index=old.get("never_index"))
                taken.add(key)
        return list(unpaired.values())

    def _same_at_old_landmarks(self, pairs: list[tuple[Face, Face]]) -> list[tuple[Face, Face]]:
        """Cuts faces from a new file as they were cut from the old, and returns the pairs that then agree.

        Even a little noise can move a detector's landmarks, which shifts the crop and changes its signature.
        """
        as_before = []
        for old, new in pairs:
            scales = [new[side] / old[side] for side in ("image_width", "image_height")]
            landmarks = (np.reshape(old["landmarks"], (5, 2)) + 0.5) * scales - 0.5
            as_before.append(new | {"landmarks": landmarks, "detector": old["detector"]})
        try:
            signatures = face_signatures(face_spectra(np.stack(recrop(as_before, self._crop_size))))
        except BadImageError:
            return []
        return [
            pair
            for pair, signature in zip(pairs, signatures, strict=True)
            if _is_same_photo(pair[0], signature)
        ]

    def _decided_like(self, face: Face) -> list[Face]:
        """Returns the decided faces, at any path, that are from the same bytes or look much like this."""
        centre = _centre(face)
        start, end = np.searchsorted(
            self._centres, [centre - _MOST_CENTRE_SHIFT, centre + _MOST_CENTRE_SHIFT]
        )
        alike = start + np.flatnonzero(
            differing_bits(self._words[start:end], face["signature"]) <= _WORTH_A_LOOK_BITS
        )
        # The images in a tar share their file's hash, but not their faces.
        same_bytes = self._decided_by_hash.get(face["content"], [])
        same_video = self._decided_by_hash.get(face["file_hash"], []) if face["moment"] is not None else []
        return [*same_bytes, *same_video, *(self._signed[number] for number in alike)]

    def _missed_decided_faces(self, found: list[Face], old_faces: list[Face]) -> list[Face]:
        """Returns the faces with decisions that a new detector did not find in the same bytes."""
        file, found_ids = found[0], {row["face_id"] for row in found}
        of_the_file = {
            name: file[name] for name in ("size", "stamp", "ctime", "extras", "sidecars", "detector")
        }
        return [
            old | of_the_file
            for old in old_faces
            if old["face_id"] in self._decided_ids
            and old["face_id"] not in found_ids
            and _has_same_bytes(old, file)
        ]


def _by_image(rows: pa.Table) -> dict[tuple[str, str | None], list[Face]]:
    by_image = defaultdict(list)
    for row in rows.to_pylist():
        by_image[_image_of(row)].append(row)
    return by_image


def _image_of(row: Face) -> tuple[str, str | None]:
    return row["path"], row["member"]


def _is_plainly_same(old: Face, new: Face) -> bool:
    """Compares two faces that are in the same place, without reading the file."""
    if _has_same_bytes(old, new):
        return True
    if old["signature"]:
        return _is_same_photo(old, new["signature"])
    shifts = np.abs(np.subtract(old["landmarks"], new["landmarks"]))  # Format 1 stored no signature.
    return old["detector"] not in WHOLE_IMAGE and shifts.max() <= _MOST_LANDMARK_SHIFT * old["width"]


def _is_same_photo(old: Face, signature: bytes) -> bool:
    return differing_bits(signature_words([old["signature"]]), signature)[0] <= _SAME_PHOTO_BITS


def _has_same_bytes(old: Face, new: Face) -> bool:
    if old["content"] and old["content"] == new["content"]:
        return True
    # The images in a tar share their file's hash, and a decision does not say which of them it is about.
    if old.get("member") != new["member"]:
        return False
    if old["file_hash"]:
        return old["file_hash"] == new["file_hash"]
    # Format 1 has no hash of a video or a tar.
    is_unhashed_kind = old["moment"] is not None or new["member"] is not None
    return is_unhashed_kind and all(old.get(name) == new[name] for name in ("size", "stamp"))


def _is_same_place(old: Face, new: Face) -> bool:
    if (old["moment"] is None) != (new["moment"] is None):
        return False
    if old["moment"] == new["moment"]:
        return _overlap(old, new) >= _SAME_PLACE_OVERLAP
    # A detector may choose another frame of the same appearance, by which time the face may have moved.
    is_same_match = old.get("candidate_id") == new["candidate_id"] and old.get("score") is not None
    is_same_match = is_same_match and abs(old["score"] - new["score"]) <= _MOST_SCORE_SHIFT
    is_same_time = new["start"] <= old["moment"] < new["end"]
    return is_same_time and (is_same_match or _overlap(old, new) >= _SAME_PLACE_OVERLAP)


def _id_in_format_1(face: Face) -> str:
    box = [face[side] for side in ("left", "top", "width", "height")]
    return content_hash(f"{face['path']} {face['member']} {face['moment']} {face['content']} {box}".encode())


def _overlap(old: Face, new: Face) -> float:
    return float(overlaps(_relative_box(old)[None], _relative_box(new)[None])[0, 0])


def _relative_box(face: Face) -> np.ndarray:
    """Returns the box in shares of the picture's sides, which scaling the picture does not change."""
    box = np.array([face[side] for side in ("left", "top", "width", "height")], float)
    return box / ([face["image_width"], face["image_height"]] * 2)


def _centre(face: Face) -> float:
    return (face["left"] + face["width"] / 2) / face["image_width"]
