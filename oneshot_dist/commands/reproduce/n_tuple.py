"""`reproduce n-tuple`: Lucas's classifiers on grey pixels, over random splits of each person's images."""

from collections import defaultdict
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from oneshot_dist.errors import BadImageError, OneShotError
from oneshot_dist.files.images import decode_photo
from oneshot_dist.files.labelled_photos import list_source
from oneshot_dist.files.photos import read_photo_file
from oneshot_dist.files.storage import Location
from oneshot_dist.ntuple.classifier import TupleTable, draw_positions
from oneshot_dist.ntuple.rule import Rule

_TABLE_GIB = 4
_MOST_PIXELS = 32_768


def reproduce(
    source: str, splits: int, train: int, tuples: int, size: int, levels: int, seed: int
) -> dict[str, Any]:
    """Returns each classifier's mean error in percent."""
    people = _read_people(Location.of(source), train)
    rules = {
        "standard": Rule("standard"),
        "continuous": Rule(),
        "euclidean": Rule(metric="euclidean"),
        "compiled": Rule("compiled", levels=levels),
    }
    rules["compiled"].require_room(len(people), tuples, size, _TABLE_GIB)
    dims, errors = people[0].shape[1], defaultdict(list)
    for split in range(seed, seed + splits):
        rng = np.random.default_rng(split)
        shuffled = [images[rng.permutation(len(images))] for images in people]
        stored = torch.stack([images[:train] for images in shuffled])
        queries = torch.cat([images[train:] for images in shuffled])
        stored, queries = _normalize_contrast(stored, queries)
        truth = torch.repeat_interleave(torch.tensor([len(images) - train for images in people]))
        positions = draw_positions(dims, tuples, size, split)
        tables = {name: TupleTable(stored, positions, rule) for name, rule in rules.items()}
        tables["nearest_neighbour"] = TupleTable(stored, torch.arange(dims)[None], Rule())  # n = d, m = 1
        for name, table in tables.items():
            errors[name].append(100 * float((table.distances(queries).argmin(1) != truth).double().mean()))
    return {
        **{name: round(float(np.mean(by_split)), 2) for name, by_split in errors.items()},
        "deviation": {name: round(float(np.std(by_split)), 2) for name, by_split in errors.items()},
        "splits": splits,
        "people": len(people),
    }


def _normalize_contrast(stored: Tensor, queries: Tensor) -> list[Tensor]:
    """Scales grey levels so that those of `stored` fill the range.

    Photos use only part of the grey scale, which would waste quantisation levels.
    """
    low, high = torch.searchsorted(
        stored.flatten().bincount().cumsum(0), torch.tensor([0.01, 0.99]) * stored.numel()
    )
    greys = ((torch.arange(256) - low) * 255 / max(high - low, 1)).round().clamp(0, 255).byte()
    return [greys[images.long()] for images in (stored, queries)]


def _read_people(source: Location, train: int) -> list[Tensor]:
    """Returns [images, pixels] bytes for each person."""
    images, shape = defaultdict(list), None
    for file, name in list_source(source).photos:
        try:
            grey = cv2.cvtColor(decode_photo(read_photo_file(file.url, file.size)), cv2.COLOR_RGB2GRAY)
        except BadImageError as error:
            raise OneShotError(f"{file.url}: {error.detail}") from None
        shape = shape or grey.shape
        if grey.shape != shape or grey.size > _MOST_PIXELS:
            raise OneShotError(
                f"{file.url}: the images must be crops of one size, of at most {_MOST_PIXELS:,} pixels"
            )
        images[name].append(grey.ravel())
    images.pop("", None)
    if short := next((name for name, rows in images.items() if len(rows) <= train), None):
        raise OneShotError(
            f"{source}: {short} has {len(images[short])} images, and needs more than --train {train}"
        )
    if len(images) < 2:
        raise OneShotError(f"{source}: needs at least two people")
    return [torch.from_numpy(np.stack(rows)) for rows in images.values()]
