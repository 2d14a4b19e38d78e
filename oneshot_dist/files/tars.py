"""Reads tar files, plain or gzipped, and expands the brace patterns that name many."""

import gzip
import tarfile
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Self

from braceexpand import braceexpand

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.images import MAX_FILE_BYTES
from oneshot_dist.files.storage import Location

TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz")
MAX_FILES = 1_000_000


class DamagedTarError(Exception):
    pass


class _StrictMember(tarfile.TarInfo):
    """Raises on a cut or damaged header, which tarfile would take for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":  # A block of zeros really ends it.
                raise
            raise tarfile.ReadError(error) from None


def tar_members(file: Location, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    """Yields the name and content of each wanted file."""
    try:
        with file.open() as raw:
            stream = raw if file.name.lower().endswith(".tar") else gzip.GzipFile(fileobj=raw)
            with tarfile.open(
                fileobj=stream, mode="r|", tarinfo=_StrictMember, errors="backslashreplace"
            ) as archive:
                while member := archive.next():
                    archive.members.clear()  # type: ignore[attr-defined]  # It keeps every header.
                    if member.isfile() and is_wanted(member.name):
                        if member.size > MAX_FILE_BYTES:
                            raise DamagedTarError(f"{member.name} has more than {MAX_FILE_BYTES:,} bytes")
                        yield member.name, archive.extractfile(member).read()  # type: ignore[union-attr]
            while stream.read(1 << 20):  # gzip checks its sum only at the end.
                pass
    except (tarfile.TarError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DamagedTarError(f"cut short, damaged, or not a tar ({error})") from None


def expand_pattern(pattern: Location) -> list[Location]:
    try:
        urls = list(islice(braceexpand(pattern.url, escape=False), MAX_FILES + 1))
    except ValueError:
        raise OneShotError(f"{pattern}: no such file, and its braces do not pair up") from None
    if len(urls) > MAX_FILES:
        raise OneShotError(f"{pattern}: stands for more than {MAX_FILES:,} files")
    return list(map(Location, dict.fromkeys(urls)))
