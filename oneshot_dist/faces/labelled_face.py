"""Chooses which of the faces in a photo its label means."""

import numpy as np

from oneshot_dist.errors import BadImageError
from oneshot_dist.faces.boxes import whole_pixels

FaceChoice = str | int  # "dominant", "central", or a face's number counted from 1 at the left

_CENTRE_SPREAD = 0.2  # of the photo's side
_DOMINANCE = 3
_COMPARABLE_AREA = 0.5
_CLOSE_UP = 0.3  # of the photo's width and of its height


def labelled_face(boxes: np.ndarray, width: int, height: int, choice: FaceChoice) -> int:
    """Returns the face's row. A wrong guess would enrol someone under another's name, so none is made."""
    if not len(boxes):
        raise BadImageError("no_faces", "no face was found")
    if isinstance(choice, int):
        if not 1 <= choice <= len(boxes):
            raise BadImageError("no_faces", f"it has no face {choice}, only {_listed(boxes, width, height)}")
        return int(_left_to_right(boxes)[choice - 1])
    offsets = np.linalg.norm((boxes[:, :2] + boxes[:, 2:] / 2) / [width, height] - 0.5, axis=1)
    if choice == "central":
        return int(offsets.argmin())
    prominence = boxes[:, 2:].prod(1) * np.exp(-((offsets / _CENTRE_SPREAD) ** 2) / 2)
    best = int(prominence.argmax())
    is_close_call = np.count_nonzero(prominence * _DOMINANCE > prominence[best]) > 1
    if is_close_call or _is_one_of_a_group(boxes, best, width, height):
        raise BadImageError(
            "ambiguous", f"none of {len(boxes)} faces dominates: {_listed(boxes, width, height)}"
        )
    return best


def _is_one_of_a_group(boxes: np.ndarray, face: int, width: int, height: int) -> bool:
    """Tells whether other faces are of comparable size. Standing in the middle of a group proves nothing."""
    others = np.delete(boxes, face, axis=0)
    relative_areas = others[:, 2:].prod(1) / boxes[face, 2:].prod()
    is_comparable = relative_areas >= _COMPARABLE_AREA
    if (boxes[face, 2:] / [width, height]).min() < _CLOSE_UP:
        return bool(is_comparable.any())
    # A close-up was framed for its subject. It may catch faces that its edge cuts, and one smaller bystander.
    is_whole = (others[:, :2] >= 0).all(1) & (others[:, :2] + others[:, 2:] <= [width, height]).all(1)
    bystanders = relative_areas[is_comparable & is_whole]
    return len(bystanders) > 1 or bool((bystanders >= 1).any())


def _left_to_right(boxes: np.ndarray) -> np.ndarray:
    return np.lexsort((boxes[:, 1], boxes[:, 0]))


def _listed(boxes: np.ndarray, width: int, height: int) -> str:
    ordered = whole_pixels(boxes[_left_to_right(boxes)], width, height).tolist()
    return "; ".join(
        f"face {number} at left {left}, top {top}, {box_width}x{box_height}"
        for number, (left, top, box_width, box_height) in enumerate(ordered, 1)
    )
