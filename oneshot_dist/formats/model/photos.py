"""Lists the photos that a model's people are made from: those of its training, and those added since."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import map_threaded
from oneshot_dist.formats.model.removals import digest
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.records import fingerprint, sha256
from oneshot_dist.formats.shards.shard_set import Shard, Shards, slice_crops
from oneshot_dist.formats.tables import read_table

_FEW_CROPS = 16  # For more than this, reading a whole shard is quicker than reading each crop.
_SHARDS_AT_ONCE = 4


class Photo(NamedTuple):
    photo_id: str
    jpeg: bytes  # the crop
    source: str | None  # its path, or a note of where it is from
    is_trained: bool

    @classmethod
    def of(cls, jpeg: bytes, source: str | None, is_trained: bool) -> Photo:
        return cls(id_of_crop(jpeg), jpeg, source, is_trained)


class TrainedClass(NamedTuple):
    """A class that training made. It may have been retired since, but it still describes those photos."""

    row: int
    photos: list[Photo] | None  # those that have not been removed, or None if the shards are gone
    size: int  # how many photos it was trained on

    @property
    def is_whole(self) -> bool:
        return self.photos is None or len(self.photos) == self.size


@dataclass
class PersonPhotos:
    classes: list[TrainedClass] = field(default_factory=list)
    added: list[Photo] = field(default_factory=list)  # leaves out any that a class holds too

    @property
    def listed(self) -> list[Photo]:
        return [*(photo for trained in self.classes for photo in trained.photos or ()), *self.added]

    @property
    def unlisted(self) -> int:
        """The number of training photos that cannot be listed, because their shards are gone."""
        return sum(trained.size for trained in self.classes if trained.photos is None)


def id_of_crop(jpeg: bytes) -> str:
    """Returns a photo's id. It comes from the crop, so it stays when the file is moved or captioned."""
    return sha256(jpeg)[:12]


def cropping_of(model: Model) -> str:
    """Returns a fingerprint that is the same for two versions if they give a photo the same id."""
    detector = model.manifest.detector
    return fingerprint(detector and detector.sha256, model.manifest.crop_size)


def added_photos(model: Model) -> dict[str, list[Photo]]:
    """Returns the photos that were enrolled without training, by the id that their person has now."""
    photos, merged = defaultdict(list), model.manifest.merged
    for file in model.manifest.enrolled:
        for row in read_table(model.root, file).to_pylist():
            person_id = merged.get(row["person_id"], row["person_id"])
            photos[person_id].append(Photo.of(row["jpeg"], row["source"], is_trained=False))
    return photos


def photos_of(model: Model, ids: Collection[str], shards: Shards | None = None) -> dict[str, PersonPhotos]:
    """Returns the photos of each of these people. `shards` are the training's, if they are already open."""
    merged, found = model.manifest.merged, {person_id: PersonPhotos() for person_id in ids}
    rows = model.rows_of([*found, *(old for old, new in merged.items() if new in found)])
    rows = rows[rows < model.manifest.scoring.cohort_classes]
    people = model.people(["person_id", "labels", "photos"]).take(rows).to_pylist()
    stored = training_photos(model, people, shards) if people else {}
    removed = RemovedPhotos(model)
    for row, person in zip(rows.tolist(), people, strict=True):
        person_id, label = merged.get(person["person_id"], person["person_id"]), person["labels"][0]
        photos = stored.get(label)
        if photos is not None:
            photos = [
                photo
                for photo in photos
                if not removed.include(person_id, label, photo.photo_id, photo.source)
            ]
        found[person_id].classes.append(TrainedClass(row, photos, person["photos"]))
    for person_id, added in added_photos(model).items():
        if person_id in found:
            trained = {photo.photo_id for photo in found[person_id].listed}
            distinct = {photo.photo_id: photo for photo in added if photo.photo_id not in trained}
            found[person_id].added = list(distinct.values())
    return found


class RemovedPhotos:
    """Tells which photos have been removed from a person. The same photo still counts for anyone else."""

    def __init__(self, model: Model, only_by_hand: bool = False) -> None:
        merged, cropping = model.manifest.merged, cropping_of(model)
        self._pairs = {
            (whose, photo)
            for removal in model.manifest.removed
            if removal.by_hand or not only_by_hand
            for whose in (merged.get(removal.person_id, removal.person_id), *removal.names)
            for photo in (removal.photo_id, removal.path if removal.cropping != cropping else None)
            if photo
        }

    def include(self, person_id: str, label: str, photo_id: str | None, path: str | None = None) -> bool:
        return bool(self._pairs) and any(
            (whose, key) in self._pairs
            for whose in (person_id, digest(label))
            for key in (photo_id, path and digest(path))
        )


def training_photos(
    model: Model, people: Iterable[dict[str, Any]], shards: Shards | None = None
) -> dict[str, list[Photo]]:
    """Returns, by label, all the photos that these classes were trained on, if their shards are there."""
    sizes = {person["labels"][0]: person["photos"] for person in people}
    with suppress(OneShotError, OSError):
        shards = shards or Shards.open(model.training_shards().location)
        # An erase changes the fingerprint, and then only the counts can show that the shards are the same.
        if shards.manifest.fingerprint == model.manifest.shards_fingerprint or model.manifest.erased:
            photos = _read_photos(shards, list(sizes))
            return {label: found for label, found in photos.items() if len(found) == sizes[label]}
    return {}


def _read_photos(shards: Shards, names: list[str]) -> dict[str, list[Photo]]:
    labels = pc.index_in(pa.array(names, pa.string()), shards.people()["name"]).to_pylist()
    name_of = {label: name for label, name in zip(labels, names, strict=True) if label is not None}
    is_wanted = pc.field("label").isin(pa.array(list(name_of), pa.int32()))

    def read(shard: Shard) -> list[tuple[int, int, Photo]]:
        index = shard.read_index(shards.root, ["key", "label", "path", "offset", "size"]).filter(is_wanted)
        rows = index.to_pylist()
        if len(rows) > _FEW_CROPS:
            crops = list(map(bytes, slice_crops(shard.tar.read(shards.root), index)))
        else:
            crops = [(shards.root / shard.tar.path).read_range(row["offset"], row["size"]) for row in rows]
        return [
            (row["key"], row["label"], Photo.of(crop, row["path"], is_trained=True))
            for row, crop in zip(rows, crops, strict=True)
        ]

    photos = defaultdict(list)
    by_shard = map_threaded(read, shards.manifest.shards, _SHARDS_AT_ONCE)
    for _, label, photo in sorted(entry for entries in by_shard for entry in entries):
        photos[name_of[label]].append(photo)
    return photos
