"""Objects in S3, or in the store that AWS_ENDPOINT_URL names."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import map_threaded
from oneshot_dist.files.storage.s3_requests import patiently

_READ_AHEAD = 8 << 20
_SMALL_READ = 8 << 10  # Python's own default is 128 KiB, which is too much for a read of one record
_ONE_REQUEST = 64 << 20  # a longer object goes up in parts


def is_file(url: str) -> bool:
    try:
        return bool(_address(url)["Key"] and _ask("head_object", url))
    except FileNotFoundError:
        return False
    except PermissionError:  # with rights only below a prefix, the prefix itself is forbidden
        if is_folder(url):
            return False
        raise


def is_folder(url: str) -> bool:
    try:
        return bool(next(_pages(url, MaxKeys=1)).get("Contents")) or not _address(url)["Key"]
    except FileNotFoundError:
        return False


def size_and_stamp(url: str) -> tuple[int, str]:
    try:
        return _size_and_stamp(url)
    except FileNotFoundError, PermissionError:
        return 0, ""


def read(url: str, **options: str) -> bytes:
    return patiently(url, lambda client: client.get_object(**_address(url), **options)["Body"].read())


def read_range(url: str, start: int, size: int, **options: str) -> bytes:
    return read(url, Range=f"bytes={start}-{start + size - 1}", **options) if size > 0 else b""


def reading(url: str, read_ahead: bool) -> IO[bytes]:
    return io.BufferedReader(_Reader(url), _READ_AHEAD if read_ahead else _SMALL_READ)


@contextmanager
def writing(url: str) -> Iterator[IO[bytes]]:
    with tempfile.NamedTemporaryFile() as spool:
        yield spool
        spool.flush()
        patiently(url, lambda client: _upload(client, spool.name, url))


def write(url: str, data: bytes) -> None:
    if len(data) <= _ONE_REQUEST:
        _ask("put_object", url, Body=data)
        return
    with writing(url) as stream:
        stream.write(data)


def create(url: str, data: bytes) -> None:
    try:
        _ask("put_object", url, Body=data, IfNoneMatch="*")
    except FileExistsError:
        if read(url) != data:  # a repeated request can meet its own object
            raise


def delete(url: str) -> None:
    _ask("delete_object", url)


def delete_folder(url: str) -> None:
    map_threaded(delete, [file for file, _, _ in files(url)])


def names_in(url: str) -> list[str]:
    keys = [
        each.get("Key") or each["Prefix"][:-1]
        for page in _pages(url, Delimiter="/")
        for each in (*page.get("Contents", ()), *page.get("CommonPrefixes", ()))
    ]
    return list(filter(None, (key.rpartition("/")[2] for key in keys)))


def files(url: str) -> Iterator[tuple[str, int, str]]:
    for page in _pages(url):
        for each in page.get("Contents", ()):
            if not each["Key"].endswith("/"):  # how consoles make a folder
                yield f"s3://{page['Name']}/{each['Key']}", each["Size"], each["ETag"].strip('"')


class _Reader(io.RawIOBase):
    """Every range is of the version that was opened."""

    def __init__(self, url: str) -> None:
        self._url, self._place, (self._size, self._stamp) = url, 0, _size_and_stamp(url)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._place = offset + (0, self._place, self._size)[whence]
        return self._place

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._place))

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._place)
        try:
            data = read_range(self._url, self._place, size, IfMatch=f'"{self._stamp}"')
        except FileExistsError:
            raise OneShotError(f"{self._url}: changed while it was read; run the command again") from None
        buffer[: len(data)] = data
        self._place += len(data)
        return len(data)


def _pages(url: str, **options: Any) -> Iterator[dict[str, Any]]:
    """Not boto3's paginator, which cannot try one page again."""
    bucket, key = _address(url).values()
    request = {"Bucket": bucket, "Prefix": key and f"{key}/", **options}
    while True:
        yield (page := patiently(url, lambda client: client.list_objects_v2(**request)))
        if not page["IsTruncated"]:
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def _size_and_stamp(url: str) -> tuple[int, str]:
    head = _ask("head_object", url)
    return head["ContentLength"], head["ETag"].strip('"')


def _upload(client: Any, path: str, url: str) -> None:
    with open(path, "rb") as stream:
        client.upload_fileobj(stream, **_address(url))


def _ask(method: str, url: str, **options: Any) -> Any:
    return patiently(url, lambda client: getattr(client, method)(**_address(url), **options))


def _address(url: str) -> dict[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return {"Bucket": bucket, "Key": key}
