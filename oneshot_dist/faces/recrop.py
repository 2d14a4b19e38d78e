"""Cuts faces out of a file again from their stored landmarks, with no detector."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from oneshot_dist.errors import BadImageError
from oneshot_dist.faces.align import align, resize_crop
from oneshot_dist.faces.finder import WHOLE_IMAGE
from oneshot_dist.files.images import content_hash, decode_photo
from oneshot_dist.files.media import read_images
from oneshot_dist.files.video import frames_at


def recrop(faces: list[dict[str, Any]], size: int) -> list[np.ndarray]:
    """Returns a crop for each of `faces`, which are stored rows of one file.

    Raises BadImageError if the file is no longer the one that they were found in.
    """
    by_content = defaultdict(list)
    for number, face in enumerate(faces):
        by_content[face["content"]].append(number)
    crops: dict[int, np.ndarray] = {}
    for content, pixels in _pictures(faces):
        for number in by_content.get(content, ()):
            landmarks = np.array(faces[number]["landmarks"], np.float32).reshape(5, 2)
            whole = faces[number]["detector"] in WHOLE_IMAGE
            crops[number] = resize_crop(pixels, size) if whole else align(pixels, landmarks, size)
    if len(crops) < len(faces):
        raise BadImageError("unreadable", "the file has changed or gone since it was tagged")
    return [crops[number] for number in range(len(faces))]


def _pictures(faces: list[dict[str, Any]]) -> Iterator[tuple[str, np.ndarray]]:
    """Yields the content hash and the pixels of each image or video frame that the faces are in."""
    path, members = faces[0]["path"], {face["member"] for face in faces}
    if faces[0]["moment"] is not None:
        for frame in frames_at(path, {face["moment"] for face in faces}):
            yield frame.content, frame.pixels
        return
    for member, data in read_images(path, faces[0]["size"]):
        if member in members and isinstance(data, bytes):
            yield content_hash(data), decode_photo(data)
