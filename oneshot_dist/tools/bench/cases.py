"""The inputs that `bench commands` times, made from a folder of photos for each person."""

from collections import defaultdict
from itertools import cycle, islice, product
from typing import NamedTuple

import cv2
import numpy as np

from oneshot_dist.files.images import decode_photo, encode_crop
from oneshot_dist.files.labelled_photos import list_source
from oneshot_dist.files.storage import Location, map_threaded


class Case(NamedTuple):
    people: int
    photos_per_person: int  # photos to train on; as many more are the test set and the corpus
    side: int | None = None  # to enlarge the photos to
    on_s3: bool = False

    @property
    def photos(self) -> int:
        return self.people * self.photos_per_person


CASES = {
    "tiny": Case(5, 2),
    "usual": Case(125, 4),
    "tenfold": Case(1250, 4),
    "s3": Case(125, 4, on_s3=True),
    "wide": Case(2000, 1),
    "deep": Case(4, 500),
    "huge": Case(5, 2, side=7000),
}


def read_portraits(folder: str) -> list[list[str]]:
    """Returns the URLs of each person's photos, starting with the people who have the most."""
    by_name = defaultdict(list)
    for file, name in list_source(Location.of(folder)).photos:
        by_name[name].append(file.url)
    return sorted(by_name.values(), key=len, reverse=True)


def write_case(case: Case, portraits: list[list[str]], root: Location) -> None:
    """Writes `train` and `test` folders named as in LFW, with `pairs.txt` and `new.jpg`.

    Portraits are repeated if there are too few.
    """
    copies = {"new.jpg": portraits[-1][0]}
    for person, person_photos in enumerate(islice(cycle(portraits), case.people)):
        for number, photo in enumerate(islice(cycle(person_photos), 2 * case.photos_per_person)):
            copies[f"{('train', 'test')[number % 2]}/p{person}/p{person}_{number // 2 + 1:04d}.jpg"] = photo

    def copy(name: str) -> None:
        data = Location(copies[name]).read()
        (root / name).write(_enlarged(data, case.side) if case.side else data)

    map_threaded(copy, copies, 2 if case.side else 16)
    pairs = (
        f"p{person} 1 p{(person + other) % case.people} {1 + photo}\n"
        for person, photo, other in product(range(case.people), range(case.photos_per_person), (0, 1))
    )
    (root / "pairs.txt").write("".join(pairs).encode())


def _enlarged(data: bytes, side: int) -> bytes:
    """Enlarges a photo and adds grain, so that the file is about as large as a camera's."""
    grain = np.random.default_rng(0).integers(0, 8, (side, side, 1), np.uint8)
    return encode_crop(cv2.resize(decode_photo(data), (side, side)).clip(max=247) + grain)
