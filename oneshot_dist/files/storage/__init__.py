"""One way to read and write files on a disk or in a store. A name is never taken for a pattern."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from types import ModuleType
from typing import IO, NamedTuple

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import local

CONCURRENT_REQUESTS = 32
_SCHEME = re.compile(r"([a-z][\w+.-]*)://")


class FileEntry(NamedTuple):
    url: str
    size: int
    stamp: str  # ETag or modification time: it changes when the content does


# A file's URL, size, stamp and ctime. The ctime shows an edit on a disk that kept the size and the date,
# and is 0 in a store. It is not part of FileEntry, which goes into fingerprints that a chmod must not alter.
type FileStatus = tuple[str, int, str, int]


@dataclass(frozen=True)
class Location:
    """An absolute local path or a URL. Build it from user input with `Location.of`."""

    url: str

    @classmethod
    def of(cls, text: str | os.PathLike[str]) -> Location:
        text = os.fspath(text)
        if _SCHEME.match(text):
            return cls(text.rstrip("/"))
        if text in ("", "-"):  # An unset shell variable would otherwise mean the working folder.
            raise OneShotError(f"'{text}' is not a path; give a file, a folder or an s3:// URL")
        if "://" in text:
            raise OneShotError(f"{text}: neither a local path nor a URL such as s3://bucket/photos")
        return cls(os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> Location:
        return Location(f"{self.url.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def is_local(self) -> bool:
        return not _SCHEME.match(self.url)

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> Location:
        return Location(self.url.rpartition("/")[0] or "/")

    @property
    def _store(self) -> ModuleType:
        """Returns the module for this kind of URL. All have the same functions; two are slow to import."""
        if self.is_local:
            return local
        if self.url.startswith("s3://"):
            from oneshot_dist.files.storage import s3

            return s3
        from oneshot_dist.files.storage import fsspec_urls

        return fsspec_urls

    def is_within(self, folder: Location) -> bool:
        return f"{self.url}/".startswith(f"{folder.url.rstrip('/')}/")

    def is_file(self) -> bool:
        return self._store.is_file(self.url)

    def is_folder(self) -> bool:
        return self._store.is_folder(self.url)

    def entry(self) -> FileEntry:
        """Gives a missing or forbidden file an empty stamp. Reading the file then gives the reason."""
        return FileEntry(*self.status()[:3])

    def status(self) -> FileStatus:
        """Returns what `entry` does, and the ctime."""
        try:
            return self._store.status(self.url)
        except FileNotFoundError, PermissionError:
            return self.url, 0, "", 0

    def read(self) -> bytes:
        return self._store.read(self.url)

    def read_range(self, start: int, size: int) -> bytes:
        return self._store.read_range(self.url, start, size)

    def open(self, read_ahead: bool = True) -> IO[bytes]:
        """Returns a seekable stream, for a file that is too large to read whole."""
        return self._store.reading(self.url, read_ahead)

    def writing(self) -> AbstractContextManager[IO[bytes]]:
        """Returns a stream whose file appears whole, or not at all."""
        return self._store.writing(self.url)

    def write(self, data: bytes) -> None:
        self._store.write(self.url, data)

    def create(self, data: bytes) -> None:
        """Writes a file that must not exist yet. Of two writers, the second gets FileExistsError."""
        self._store.create(self.url, data)

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._store.delete(self.url)

    def delete_folder(self) -> None:
        self._store.delete_folder(self.url)

    def children(self) -> list[Location]:
        """Returns the files and folders directly inside this folder. A missing folder has none."""
        return [self / name for name in self._store.names_in(self.url)]

    def files(self, on_error: Callable[[str, OSError], None] | None = None) -> Iterator[FileEntry]:
        """Yields every file below this folder.

        A folder that cannot be listed must not look empty, so it raises. With `on_error`, a subfolder
        on a disk is passed to that instead, and the listing goes on. S3 lists a prefix whole or not at all.
        """
        return (FileEntry(url, size, stamp) for url, size, stamp, _ in self._store.files(self.url, on_error))

    def scan(self, on_error: Callable[[str, OSError], None] | None = None) -> Iterator[FileStatus]:
        """Yields the same files as `files`, in no fixed order. It is for a folder that may be very large.

        S3 is asked for many ranges of keys at once. Commit logs and the like use `files`, which reads one
        page after another, and so cannot miss both a key that is deleted and the later one that replaced it.
        """
        return self._store.scan(self.url, on_error)


def map_threaded[T, R](
    request: Callable[[T], R], items: Iterable[T], most: int = CONCURRENT_REQUESTS
) -> list[R]:
    """Maps on threads, in order. It is for work that mostly waits for storage."""
    with ThreadPoolExecutor(most) as pool:
        return list(pool.map(request, items))


def file_entries(files: list[Location]) -> list[FileEntry]:
    return [FileEntry(url, size, stamp) for url, size, stamp, _ in file_statuses(files)]


def file_statuses(files: list[Location]) -> list[FileStatus]:
    if all(file.is_local for file in files):
        return [file.status() for file in files]
    return map_threaded(Location.status, files)
