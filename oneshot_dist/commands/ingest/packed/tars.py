"""Reads WebDataset tars of `key.jpg` and `key.cls`, plain or gzipped."""

import re
from collections.abc import Iterator
from typing import Any

from oneshot_dist.commands.ingest.packed.sample import Sample
from oneshot_dist.errors import BadSourceError
from oneshot_dist.files.storage import Location
from oneshot_dist.files.tars import DamagedTarError, tar_members
from oneshot_dist.formats.shards.shard_set import STRANGER

_IMAGE_KINDS = ("jpg", "jpeg", "png", "webp")


def read_samples(file: Location) -> Iterator[Sample]:
    for parts in _grouped_members(file):
        origin = f"{file}, {parts['__key__']}"
        image = next((parts[kind] for kind in _IMAGE_KINDS if kind in parts), None)
        if image is None or "cls" not in parts:
            raise BadSourceError(
                f"{origin}: a sample needs an image and a .cls, next to each other in the tar"
            )
        if not re.fullmatch(rb"\d{1,18}|%d" % STRANGER, label := parts["cls"].strip()):
            raise BadSourceError(
                f"{origin}: label {label[:30]!r} is out of range; labels are whole numbers from 0"
            )
        yield Sample(origin, int(label), image)


def _grouped_members(file: Location) -> Iterator[dict[str, Any]]:
    """Groups files by key. webdataset's tar reader is not used, since it takes a cut tar for a whole one."""
    from webdataset.tariterators import group_by_keys  # This imports torch, which takes seconds.

    members = tar_members(file, _is_part_of_a_sample)
    named = ({"fname": name, "data": data, "__url__": file.url} for name, data in members)
    try:
        # A key is split at its last dot. The default is the first, which would merge `a.1.jpg` and `a.2.jpg`.
        yield from group_by_keys(named, keys=lambda name: name.rpartition(".")[::2])
    except DamagedTarError as error:
        raise BadSourceError(f"{file}: {error}") from None
    except ValueError as error:
        raise BadSourceError(f"{file}: {error.args[0].partition(' in tar file')[0]}") from None


def _is_part_of_a_sample(name: str) -> bool:
    is_wanted = name.rpartition(".")[2].lower() in (*_IMAGE_KINDS, "cls")
    return is_wanted and not name.rpartition("/")[2].startswith("._")
