"""WebDataset tars of `key.jpg` and `key.cls`, plain or gzipped."""

import gzip
import re
import tarfile
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import Self

from oneshot_dist.errors import OneShotError
from oneshot_dist.ingest.packed.sample import Sample
from oneshot_dist.storage import Location
from oneshot_dist.store.shards import STRANGER
from oneshot_dist.vision.decode import MAX_FILE_BYTES

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
_IMAGE_KINDS = ("jpg", "jpeg", "png", "webp")


class _StrictMember(tarfile.TarInfo):
    """tarfile takes a cut or damaged header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # the block of zeros that really ends it
                raise
            raise tarfile.ReadError(error) from None


def read_samples(file: Location) -> Iterator[Sample]:
    for key, members in groupby(_members(file), lambda member: member[0]):
        origin, parts = f"{file}, {key}", {kind: data for _, kind, data in members}
        image = next((parts[kind] for kind in _IMAGE_KINDS if kind in parts), None)
        if image is None and "cls" not in parts:
            continue
        if image is None or "cls" not in parts:
            raise OneShotError(f"{origin}: a sample needs an image and a .cls, next to each other in the tar")
        if not re.fullmatch(rb"\d{1,18}|%d" % STRANGER, label := parts["cls"].strip()):
            raise OneShotError(
                f"{origin}: label {label[:30]!r} is out of range; labels are whole numbers from 0"
            )
        yield Sample(origin, int(label), image)


def _members(file: Location) -> Iterator[tuple[str, str, bytes]]:
    """Each file's key, extension and content."""
    try:
        with file.open() as raw:
            stream = raw if file.name.lower().endswith(".tar") else gzip.GzipFile(fileobj=raw)
            with tarfile.open(fileobj=stream, mode="r|", tarinfo=_StrictMember) as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]  # or it keeps every header
                    key, _, kind = member.name.rpartition(".")
                    wanted = kind.lower() in (*_IMAGE_KINDS, "cls") and not key.rpartition("/")[2].startswith(
                        "._"
                    )
                    if wanted and member.isfile():
                        if member.size > MAX_FILE_BYTES:
                            raise OneShotError(f"{file}, {member.name}: more than {MAX_FILE_BYTES:,} bytes")
                        yield key, kind.lower(), archive.extractfile(member).read()  # type: ignore[union-attr]
            while stream.read(1 << 20):  # gzip checks its sum only at the end
                pass
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise OneShotError(f"{file}: cut short, damaged, or not a tar ({error})") from None
