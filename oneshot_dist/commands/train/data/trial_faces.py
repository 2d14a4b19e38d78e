"""Picks the faces from the shards on which an imported embedder's pixel formats are tried."""

from collections import defaultdict

import numpy as np

from oneshot_dist.faces.onnx.pixel_trial import MOST_PEOPLE, FacePair
from oneshot_dist.files.images import decode_crop
from oneshot_dist.formats.shards.shard_set import STRANGER, Shards, slice_crops

_MOST_SHARDS = 16


def trial_faces(shards: Shards) -> list[FacePair]:
    """Returns a pair for each of some people, those with two photos first. It is the same on every run."""
    images: dict[int, list[bytes]] = defaultdict(list)
    stored = shards.manifest.shards
    for number in np.random.default_rng(0).permutation(len(stored))[:_MOST_SHARDS]:
        index = stored[number].read_index(shards.root, ["label", "offset", "size"])
        crops = slice_crops(stored[number].tar.read(shards.root), index)
        for label, crop in zip(index["label"].to_pylist(), crops, strict=True):
            if label != STRANGER and len(images[label]) < 2:
                images[label].append(bytes(crop))
        if sum(len(photos) == 2 for photos in images.values()) >= MOST_PEOPLE:
            break
    people = sorted(images.values(), key=len, reverse=True)[:MOST_PEOPLE]
    return [FacePair.of([decode_crop(photo) for photo in photos]) for photos in people]
