"""Objects in S3, or in the store that AWS_ENDPOINT_URL names."""

import io
import os
import secrets
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import FileStatus, map_threaded
from oneshot_dist.files.storage.key_ranges import Page, list_in_parallel
from oneshot_dist.files.storage.s3_requests import request, split_url

PAGE_KEYS = 1000  # This is S3's limit.

_READ_AHEAD_BYTES = 8 << 20
_PART_BYTES = 16 << 20  # A longer object goes up in parts, so that a fault costs only one of them.
_MOST_PARTS = 10_000  # This is S3's limit.
_CONCURRENT_PARTS = 8


def is_file(url: str) -> bool:
    try:
        return bool(split_url(url)[1] and request("head_object", url))
    except FileNotFoundError:
        return False
    except PermissionError:  # With rights only below a prefix, the prefix itself is forbidden.
        if is_folder(url):
            return False
        raise


def is_folder(url: str) -> bool:
    try:
        return bool(next(_pages(url, MaxKeys=1)).get("Contents")) or not split_url(url)[1]
    except FileNotFoundError:
        return False


def status(url: str) -> FileStatus:
    head = request("head_object", url)
    return url, head["ContentLength"], head["ETag"].strip('"'), 0


def read(url: str, **options: str) -> bytes:
    return request("get_object", url, **options)["Body"]


def read_range(url: str, start: int, size: int, **options: str) -> bytes:
    return read(url, Range=f"bytes={start}-{start + size - 1}", **options) if size > 0 else b""


def reading(url: str, read_ahead: bool) -> IO[bytes]:
    return io.BufferedReader(_Reader(url), _READ_AHEAD_BYTES if read_ahead else 8 << 10)


@contextmanager
def writing(url: str) -> Iterator[IO[bytes]]:
    with tempfile.TemporaryFile() as spool:
        yield spool
        spool.flush()
        _upload(
            url, os.fstat(spool.fileno()).st_size, lambda start, size: os.pread(spool.fileno(), size, start)
        )


def write(url: str, data: bytes) -> None:
    _upload(url, len(data), lambda start, size: data[start : start + size])


def create(url: str, data: bytes) -> None:
    try:
        request("put_object", url, Body=data, IfNoneMatch="*")
    except FileExistsError:
        if read(url) != data:  # A request that was repeated can meet the object that it made.
            raise


def delete(url: str) -> None:
    request("delete_object", url)


def delete_folder(url: str) -> None:
    map_threaded(delete, [file for file, *_ in scan(url)])


def names_in(url: str) -> list[str]:
    keys = [
        listed.get("Key") or listed["Prefix"][:-1]
        for page in _pages(url, Delimiter="/")
        for listed in (*page.get("Contents", ()), *page.get("CommonPrefixes", ()))
    ]
    return list(filter(None, (key.rpartition("/")[2] for key in keys)))


def files(url: str, on_error: object = None) -> Iterator[FileStatus]:
    """S3 lists a prefix whole or not at all, so `on_error` is never called."""
    for page in _pages(url):
        yield from _statuses(url, page.get("Contents", ()))


def scan(url: str, on_error: object = None) -> Iterator[FileStatus]:
    bucket, key = split_url(url)
    if bucket.endswith("--x-s3"):  # A directory bucket keeps its keys in no order, so it has no ranges.
        yield from files(url)
        return
    prefix = key and f"{key}/"

    def fetch(after: str, token: str | None, most: int) -> Page[dict[str, Any]]:
        start = {"ContinuationToken": token} if token else {"StartAfter": after} if after else {}
        answer = request("list_objects_v2", url, Prefix=prefix, MaxKeys=most, **start)
        objects = answer.get("Contents", [])
        next_token = answer["NextContinuationToken"] if answer["IsTruncated"] else None
        return Page([listed["Key"] for listed in objects], objects, next_token)

    for objects in list_in_parallel(fetch, prefix, PAGE_KEYS):
        yield from _statuses(url, objects)


def _statuses(folder_url: str, objects: Iterable[dict[str, Any]]) -> Iterator[FileStatus]:
    bucket = split_url(folder_url)[0]
    for listed in objects:
        if not listed["Key"].endswith("/"):  # Consoles make such a key to stand for a folder.
            yield f"s3://{bucket}/{listed['Key']}", listed["Size"], listed["ETag"].strip('"'), 0


class _Reader(io.RawIOBase):
    """Reads an object by ranges, all of which are of the version that was opened."""

    def __init__(self, url: str) -> None:
        self._url, self._position = url, 0
        _, self._size, self._stamp, _ = status(url)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readall(self) -> bytes:
        return self.read(max(0, self._size - self._position))

    def readinto(self, buffer: Any) -> int:
        size = min(len(buffer), self._size - self._position)
        try:
            data = read_range(self._url, self._position, size, IfMatch=f'"{self._stamp}"')
        except FileExistsError:
            raise OneShotError(f"{self._url}: changed while it was read; run the command again") from None
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _pages(url: str, **options: Any) -> Iterator[dict[str, Any]]:
    """Yields the pages of a listing. The library's paginator cannot try a single page again."""
    key = split_url(url)[1]
    while True:
        page = request("list_objects_v2", url, Prefix=key and f"{key}/", **options)
        yield page
        if not page["IsTruncated"]:
            return
        options["ContinuationToken"] = page["NextContinuationToken"]


def _upload(url: str, size: int, read_part: Callable[[int, int], bytes]) -> None:
    if size <= _PART_BYTES:
        request("put_object", url, Body=read_part(0, size))
        return
    part_bytes, mark = max(_PART_BYTES, -(-size // _MOST_PARTS)), {"upload": secrets.token_hex(8)}
    upload_id = request("create_multipart_upload", url, Metadata=mark)["UploadId"]

    def send(start: int) -> dict[str, Any]:
        number, body = 1 + start // part_bytes, read_part(start, part_bytes)
        sent = request("upload_part", url, UploadId=upload_id, PartNumber=number, Body=body)
        return {"PartNumber": number, "ETag": sent["ETag"]}

    try:
        parts = map_threaded(send, range(0, size, part_bytes), _CONCURRENT_PARTS)
        request("complete_multipart_upload", url, UploadId=upload_id, MultipartUpload={"Parts": parts})
    except FileNotFoundError:
        # If the answer to the last request was lost, repeating it finds that the upload has ended.
        if request("head_object", url)["Metadata"].get("upload") != mark["upload"]:
            raise
    except BaseException:
        with suppress(OneShotError, OSError):  # The parts of an unfinished upload are charged for.
            request("abort_multipart_upload", url, UploadId=upload_id)
        raise
