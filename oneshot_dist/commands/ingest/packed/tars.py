"""WebDataset tars of `key.jpg` and `key.cls`, plain or gzipped."""

import re
from collections.abc import Iterator
from itertools import groupby

from oneshot_dist.commands.ingest.packed.sample import Sample
from oneshot_dist.errors import BadSourceError
from oneshot_dist.files.storage import Location
from oneshot_dist.files.tars import DamagedTarError, tar_members
from oneshot_dist.formats.shards.shard_set import STRANGER

_IMAGE_KINDS = ("jpg", "jpeg", "png", "webp")


def read_samples(file: Location) -> Iterator[Sample]:
    for key, members in groupby(_members(file), lambda member: member[0]):
        origin, parts = f"{file}, {key}", {kind: data for _, kind, data in members}
        image = next((parts[kind] for kind in _IMAGE_KINDS if kind in parts), None)
        if image is None and "cls" not in parts:
            continue
        if image is None or "cls" not in parts:
            raise BadSourceError(
                f"{origin}: a sample needs an image and a .cls, next to each other in the tar"
            )
        if not re.fullmatch(rb"\d{1,18}|%d" % STRANGER, label := parts["cls"].strip()):
            raise BadSourceError(
                f"{origin}: label {label[:30]!r} is out of range; labels are whole numbers from 0"
            )
        yield Sample(origin, int(label), image)


def _members(file: Location) -> Iterator[tuple[str, str, bytes]]:
    """Each file's key, extension and content."""
    try:
        for name, data in tar_members(file, _is_part_of_a_sample):
            key, _, kind = name.rpartition(".")
            yield key, kind.lower(), data
    except DamagedTarError as error:
        raise BadSourceError(f"{file}: {error}") from None


def _is_part_of_a_sample(name: str) -> bool:
    is_wanted = name.rpartition(".")[2].lower() in (*_IMAGE_KINDS, "cls")
    return is_wanted and not name.rpartition("/")[2].startswith("._")
