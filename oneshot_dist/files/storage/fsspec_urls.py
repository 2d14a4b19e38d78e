"""Read-only files at any other URL that fsspec knows, such as gs:// and az://. They can hold a corpus."""

from collections.abc import Iterator
from typing import IO, Any, NoReturn

import fsspec

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import FileStatus

# Each kind of store has a name of its own for what changes with a file's content.
_STAMP_KEYS = ("ETag", "etag", "generation", "mtime", "LastModified", "last_modified", "updated", "modify")


def is_file(url: str) -> bool:
    return _kind(url) == "file"


def is_folder(url: str) -> bool:
    return _kind(url) == "directory"


def status(url: str) -> FileStatus:
    return _status(url, _filesystem(url).info(url))


def read(url: str) -> bytes:
    return _filesystem(url).cat_file(url)


def read_range(url: str, start: int, size: int) -> bytes:
    return _filesystem(url).cat_file(url, start=start, end=start + size)


def reading(url: str, read_ahead: bool) -> IO[bytes]:
    return _filesystem(url).open(url, "rb")


def names_in(url: str) -> list[str]:
    paths = _filesystem(url).ls(url, detail=False) if is_folder(url) else []
    return [path.rstrip("/").rpartition("/")[2] for path in paths]


def files(url: str, on_error: object = None) -> Iterator[FileStatus]:
    """Lists a folder at a time, because `find` and `walk` can take a failed listing for an empty one."""
    filesystem = _filesystem(url)
    for info in filesystem.ls(url, detail=True) if is_folder(url) else ():
        path = info["name"].rstrip("/")
        child = f"{url}/{path.rpartition('/')[2]}"
        if path == filesystem._strip_protocol(url).rstrip("/"):  # Some stores list the folder itself.
            continue
        yield from files(child) if info["type"] == "directory" else [_status(child, info)]


scan = files


def _refuse_to_write(url: str, *_: object) -> NoReturn:
    raise OneShotError(f"{url}: this kind of URL can only be read; write to a local path or an s3:// URL")


writing = write = create = delete = delete_folder = _refuse_to_write


def _kind(url: str) -> str | None:
    """Asks with `info`, because `isfile` and `isdir` answer False during an outage."""
    try:
        return _filesystem(url).info(url)["type"]
    except FileNotFoundError:
        return None


def _status(url: str, info: dict[str, Any]) -> FileStatus:
    stamp = next((str(info[key]) for key in _STAMP_KEYS if info.get(key)), "unknown")
    return url, info["size"] or 0, stamp, 0


def _filesystem(url: str) -> Any:
    """Chooses by the scheme alone, because `fsspec.url_to_fs` would take `::` in a name for a chain."""
    try:
        kind = fsspec.get_filesystem_class(url.partition("://")[0])
    except (ValueError, ImportError) as error:  # fsspec's message names the package to install.
        raise OneShotError(f"{url}: {error}") from None
    return kind(use_listings_cache=False, **kind._get_kwargs_from_urls(url))
