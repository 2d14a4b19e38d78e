"""Files on a local or mounted disk.

fsspec's local file system is not used, because commits need a synced, exclusive create, which it lacks.
"""

import errno
import os
import shutil
import stat
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from oneshot_dist.errors import OneShotError

_ABSENT = {errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP}


def is_file(path: str) -> bool:
    return stat.S_ISREG(_mode(path))


def is_folder(path: str) -> bool:
    return stat.S_ISDIR(_mode(path))


def status(path: str) -> tuple[str, int, str, int]:
    try:
        found = os.stat(path)
    except OSError as error:
        if error.errno in _ABSENT or isinstance(error, PermissionError):
            return path, 0, "", 0
        raise
    return path, found.st_size, str(found.st_mtime_ns), found.st_ctime_ns


def read(path: str) -> bytes:
    with _named(path):
        return Path(path).read_bytes()


def read_range(path: str, start: int, size: int) -> bytes:
    with _named(path), open(path, "rb") as stream:
        return os.pread(stream.fileno(), size, start)


def reading(path: str, read_ahead: bool) -> IO[bytes]:
    return open(path, "rb")


@contextmanager
def writing(path: str) -> Iterator[IO[bytes]]:
    """Writes a draft, and renames it into place. A file that is replaced keeps its mode and its links."""
    if (mode := _mode(path)) and not stat.S_ISREG(mode):
        raise OneShotError(f"{path}: this is a folder or a device; give the name of a file")
    path = os.path.realpath(path) if mode else path
    with _draft(path) as stream:
        if mode:
            with suppress(PermissionError):  # Some disks have one mode for all files.
                os.chmod(stream.name, stat.S_IMODE(mode))
        yield stream
        _sync(stream)
        os.replace(stream.name, path)


def write(path: str, data: bytes) -> None:
    with writing(path) as stream:
        stream.write(data)


def create(path: str, data: bytes) -> None:
    with _draft(path) as stream:
        stream.write(data)
        _sync(stream)
        try:
            os.link(stream.name, path)
        except OSError as error:
            if error.errno in (errno.EPERM, errno.ENOTSUP):
                raise OneShotError(f"{path}: this disk has no hard links, which keep writers apart") from None
            raise


def delete(path: str) -> None:
    os.remove(path)


def delete_folder(path: str) -> None:
    """An erase counts on this, so the only error passed over is that another process deleted a file first."""
    while is_folder(path):
        with suppress(FileNotFoundError):
            shutil.rmtree(os.path.realpath(path))


def names_in(path: str) -> list[str]:
    return os.listdir(path) if is_folder(path) else []


def files(
    path: str, on_error: Callable[[str, OSError], None] | None = None
) -> Iterator[tuple[str, int, str, int]]:
    """Yields every file below a folder. Links to folders are followed, but never in a circle."""
    if is_folder(path):
        yield from _walk(path, os.path.realpath(path), frozenset(), on_error)


scan = files


def _walk(
    path: str, real_path: str, ancestors: frozenset[str], on_error: Callable[[str, OSError], None] | None
) -> Iterator[tuple[str, int, str, int]]:
    """Lists a folder. Its real path is passed down, since resolving one costs a call for each level."""
    if real_path in ancestors:
        return
    try:
        entries = os.scandir(path)
    except OSError as error:
        if error.errno in _ABSENT:  # It was removed after its parent was listed.
            return
        raise
    ancestors |= {real_path}
    with entries:
        for entry in entries:
            try:
                if entry.is_file(follow_symlinks=False):
                    yield status(entry.path)
                elif entry.is_dir(follow_symlinks=False):
                    yield from _walk(entry.path, os.path.join(real_path, entry.name), ancestors, on_error)
                elif stat.S_ISDIR(mode := _mode(entry.path)):
                    yield from _walk(entry.path, os.path.realpath(entry.path), ancestors, on_error)
                elif mode == 0 or stat.S_ISREG(mode):  # A broken link is reported when it is read.
                    yield status(entry.path)
            except OSError as error:
                if on_error is None:
                    raise
                on_error(entry.path, error)


def _mode(path: str) -> int:
    """Returns 0 if nothing is there. Unlike os.path.exists, it takes no other failure to mean that."""
    try:
        return os.stat(path).st_mode
    except OSError as error:
        if error.errno in _ABSENT:
            return 0
        raise


@contextmanager
def _draft(path: str) -> Iterator[IO[bytes]]:
    draft = Path(path).with_name(f".{uuid.uuid4().hex}.partial")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:  # Callers of `create` would take this for another writer.
        raise NotADirectoryError(errno.ENOTDIR, "Not a folder", error.filename) from None
    try:
        with _named(path), draft.open("wb") as stream:
            yield stream
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def _named(path: str) -> Iterator[None]:
    """Makes an error name this path. A full disk would otherwise name no file, or only the draft."""
    try:
        yield
    except OSError as error:
        if error.errno and str(error.filename or ".partial").endswith(".partial"):
            raise OSError(error.errno, os.strerror(error.errno), path) from None
        raise


def _sync(stream: IO[bytes]) -> None:
    stream.flush()
    os.fsync(stream.fileno())
