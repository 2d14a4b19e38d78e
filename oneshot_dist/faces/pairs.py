"""Reads verification pairs as aligned crops, from LFW's pairs.txt or an InsightFace .bin file."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from oneshot_dist.errors import BadImageError, OneShotError
from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.faces.batch_cropping import crop_photos
from oneshot_dist.faces.finder import FaceFinder
from oneshot_dist.files.insightface_bin import read_bin
from oneshot_dist.files.photos import list_photos
from oneshot_dist.files.storage import Location

_USUAL_FOLDS = 10
_MAX_BYTES = 4 << 30


class Pairs(NamedTuple):
    crops: np.ndarray  # [images, size, size, 3]
    sides: np.ndarray  # [pairs, 2]: places in `crops`, or -1 for a photo with no face
    same: np.ndarray
    folds: int  # the number of equal, consecutive groups of pairs


def read_pairs(path: str, photos: str | None, size: int, detector: Callable[[], bytes | None]) -> Pairs:
    """Reads and crops a file's pairs. `detector` is called only if the pairs are of whole photos."""
    file = Location.of(path)
    if not file.is_file():
        raise OneShotError(f"{file}: no such file")
    if file.entry().size > _MAX_BYTES:
        raise OneShotError(f"{file}: larger than {_MAX_BYTES >> 30} GiB")
    images: list[bytes] | list[Location]
    if file.name.lower().endswith(".bin"):
        (images, same), folds = read_bin(file), _USUAL_FOLDS
        finder = FaceFinder(None, size)
    else:
        names, same, folds = parse_pairs(file.read().decode("utf-8-sig", "replace"), file.url)
        images, finder = _locate(names, file, photos), FaceFinder(detector(), size)
    if len(same) < folds or all(same) or not any(same):
        raise OneShotError(f"{file}: needs at least {folds} pairs, both of one person and of two")

    distinct: list[bytes | Location] = list(dict.fromkeys(images))
    central_face = partial(finder.labelled_crop, choice="central")
    found = crop_photos(
        distinct,
        lambda image: image if isinstance(image, bytes) else image.read(),
        central_face,
        local_cores(),
    )
    crops = {}
    for image, crop in zip(distinct, found, strict=True):
        if not isinstance(crop, BadImageError):
            crops[image] = crop
        elif crop.status != "no_faces":
            raise OneShotError(f"{file if isinstance(image, bytes) else image}: {crop.detail}")
    if not crops:
        raise OneShotError(f"{file}: no face was found in any of its photos")
    places = {image: place for place, image in enumerate(crops)}
    sides = np.array([places.get(image, -1) for image in images]).reshape(-1, 2)
    return Pairs(np.stack(list(crops.values())), sides, np.array(same), folds)


def parse_pairs(text: str, source: str) -> tuple[list[str], list[bool], int]:
    """Returns each pair's photos as `name/name_0001`, whether they show one person, and the fold count."""
    lines = [(number, line.split()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    header = [int(cell) for cell in lines.pop(0)[1]] if lines and "".join(lines[0][1]).isdecimal() else []
    names, same = [], []
    for number, cells in lines:
        if len(cells) == 3:
            cells.insert(2, cells[0])
        if len(cells) != 4 or not (cells[1] + cells[3]).isdecimal():
            raise OneShotError(f"{source}, line {number}: expected `name 1 2` or `name 1 other 2`")
        names += [f"{name}/{name}_{int(photo):04d}" for name, photo in (cells[:2], cells[2:])]
        same.append(cells[0] == cells[2])
    if header and len(same) != 2 * np.prod(header):
        raise OneShotError(
            f"{source}: its first line promises {2 * np.prod(header)} pairs, and it has {len(same)}"
        )
    return names, same, header[0] if len(header) == 2 and header[0] > 1 else _USUAL_FOLDS


def _locate(names: list[str], file: Location, photos: str | None) -> list[Location]:
    """Returns the named photos' files, from `photos` or else from a folder at or beside the pairs file."""
    if not names:
        return []
    folders = [Location.of(photos)] if photos else [file.parent, *sorted(file.parent.children(), key=str)]
    folder = next((place for place in folders if (place / names[0].partition("/")[0]).is_folder()), None)
    if folder is None:
        raise OneShotError(f"{file}: {names[0]} is not in or below {folders[0]}; say where the photos are")
    by_stem = {
        photo.url[len(folder.url) + 1 :].rpartition(".")[0]: Location(photo.url)
        for photo in sorted(list_photos(folder))
    }
    if missing := next((name for name in names if name not in by_stem), None):
        raise OneShotError(f"{file}: lists {missing}, which is not in {folder}")
    return [by_stem[name] for name in names]
