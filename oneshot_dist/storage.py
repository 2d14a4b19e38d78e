"""One way to read and write local and S3 files, where a name is never a pattern."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import fsspec

from oneshot_dist.errors import OneShotError


class FileEntry(NamedTuple):
    url: str
    size: int
    stamp: str  # ETag or modification time: it changes when the content does


@dataclass(frozen=True)
class Location:
    """An absolute local path or an s3:// URL. Build it from user input with `Location.of`."""

    url: str

    @classmethod
    def of(cls, text: str | os.PathLike[str]) -> "Location":
        text = os.fspath(text)
        if text.startswith("s3://"):
            return cls(text.rstrip("/"))
        if "://" in text:
            raise OneShotError(f"{text}: only local paths and s3:// URLs are supported")
        return cls(os.path.abspath(os.path.expanduser(text)))

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.url.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.url

    @property
    def is_local(self) -> bool:
        return not self.url.startswith("s3://")

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        return Location(self.url.rpartition("/")[0] or "/")

    @property
    def _fs(self) -> Any:
        # Other processes write here too, so a cached listing would be stale.
        return fsspec.filesystem("file" if self.is_local else "s3", use_listings_cache=False)

    def is_within(self, folder: "Location") -> bool:
        return f"{self.url}/".startswith(f"{folder.url.rstrip('/')}/")

    def exists(self) -> bool:
        return self._fs.exists(self.url)

    def is_file(self) -> bool:
        return self._fs.isfile(self.url)

    def entry(self) -> FileEntry:
        """A file that cannot be looked at has no stamp; reading it then gives the reason."""
        try:
            if self.is_local:
                stat = os.stat(self.url)
                return FileEntry(self.url, stat.st_size, str(stat.st_mtime_ns))
            return _s3_entry(self._fs.info(self.url))
        except (FileNotFoundError, PermissionError, NotADirectoryError):
            return FileEntry(self.url, 0, "")

    def read(self) -> bytes:
        return self._fs.cat_file(self.url)

    def open(self, read_ahead: bool = True) -> IO[bytes]:
        """For files too large to read whole."""
        if self.is_local:
            return open(self.url, "rb")
        return self._fs.open(self.url, "rb", cache_type="readahead" if read_ahead else "none")

    def read_range(self, start: int, size: int) -> bytes:
        return self._fs.cat_file(self.url, start, start + size)

    @contextmanager
    def writing(self) -> Iterator[IO[bytes]]:
        """A stream whose file appears whole, or not at all."""
        if self.is_local:
            with self._draft() as (stream, draft):
                yield stream
                _sync(stream)
                os.replace(draft, self.url)
            return
        with tempfile.NamedTemporaryFile() as spool:
            yield spool
            spool.flush()
            self._fs.put_file(spool.name, self.url)

    def write(self, data: bytes) -> None:
        if not self.is_local:
            self._fs.pipe_file(self.url, data)
            return
        with self.writing() as stream:
            stream.write(data)

    def create(self, data: bytes) -> None:
        """Like `write`, but of two writers exactly one succeeds; the other gets FileExistsError."""
        if not self.is_local:
            try:
                self._fs.pipe_file(self.url, data, mode="create")
            except OSError:
                # Stores word the refusal differently, and a retried request can meet its own file.
                if not self.exists():
                    raise
                if self.read() != data:
                    raise FileExistsError(self.url) from None
            return
        with self._draft() as (stream, draft):
            stream.write(data)
            _sync(stream)
            os.link(draft, self.url)

    def delete(self) -> None:
        self._fs.rm_file(self.url)

    def delete_folder(self) -> None:
        if self.is_local:
            shutil.rmtree(self.url, ignore_errors=True)
            return
        for file in list(self.files()):  # not fsspec's rm, which takes a pattern
            Location(file.url).delete()

    def children(self) -> list["Location"]:
        return [self / name.rstrip("/").rpartition("/")[2] for name in self._fs.ls(self.url, detail=False)]

    def files(self) -> Iterator[FileEntry]:
        """Every file below this folder. One that cannot be listed raises: it must not look empty."""
        if self.is_local:
            if os.path.exists(self.url):
                yield from _walk(self.url, frozenset())
            return
        for key, info in self._fs.find(self.url + "/", detail=True).items():
            if info["type"] == "file" and not key.endswith("/"):
                yield _s3_entry(info)

    @contextmanager
    def _draft(self) -> Iterator[tuple[IO[bytes], Path]]:
        draft = Path(self.parent.url, f".{uuid.uuid4().hex}.partial")
        draft.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as stream:
                yield stream, draft
        finally:
            draft.unlink(missing_ok=True)


def _s3_entry(info: dict[str, Any]) -> FileEntry:
    return FileEntry(f"s3://{info['name']}", info["size"], info.get("ETag", "").strip('"'))


def _sync(stream: IO[bytes]) -> None:
    stream.flush()
    os.fsync(stream.fileno())


def _walk(folder: str, ancestors: frozenset[str]) -> Iterator[FileEntry]:
    """Follows links to folders, except one that leads back to a folder above it."""
    real = os.path.realpath(folder)
    if real in ancestors:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                yield from _walk(entry.path, ancestors | {real})
            elif entry.is_file() or not os.path.exists(entry.path):  # a broken link is reported later
                yield Location(entry.path).entry()
