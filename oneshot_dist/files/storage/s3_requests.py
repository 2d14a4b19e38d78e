"""Makes requests of S3 through s3fs, and turns a refusal into the error that a disk would give.

Only s3fs's `_call_s3` is used, which takes an exact bucket and key. Its path methods would read
`?versionId=` in a key as syntax, and some of them report an outage as a missing file.
"""

import errno
from functools import cache
from typing import Any
from xml.etree import ElementTree

import aiohttp
from aiobotocore.session import AioSession
from botocore import exceptions, parsers
from fsspec.asyn import sync
from s3fs import S3FileSystem

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.retries import PassingFaultError, with_retries
from oneshot_dist.files.storage import CONCURRENT_REQUESTS

PATIENCE_SECONDS = 60.0
SILENCE_SECONDS = 15.0

_NETWORK_FAULTS = (
    aiohttp.ClientError,
    TimeoutError,
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    parsers.ResponseParserError,
)
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_PASSING_CODES = {
    "RequestTimeout",
    "ConditionalRequestConflict",
    "OperationAborted",
    "IncompleteBody",
    "BadDigest",
}
# These codes are about one object. A HEAD's answer has no body, so its code is only a number.
_ERRNOS = {
    **dict.fromkeys(("NoSuchKey", "NoSuchBucket", "NoSuchUpload", "404"), errno.ENOENT),
    **dict.fromkeys(("AccessDenied", "InvalidObjectState", "403"), errno.EACCES),
    "PreconditionFailed": errno.EEXIST,
}


def request(method: str, url: str, **options: Any) -> dict[str, Any]:
    """Returns S3's answer, with any `Body` as bytes. The request is repeated through an outage.

    Requests from all threads run concurrently on fsspec's event loop.
    """
    filesystem, (bucket, key) = _filesystem(), split_url(url)
    # s3fs leaves out the arguments that a method does not take, such as the key of a listing.
    arguments = {"Bucket": bucket, "Key": key, **options}
    return with_retries(
        lambda: sync(filesystem.loop, _attempt, filesystem, method, url, arguments), url, PATIENCE_SECONDS
    )


def split_url(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


async def _attempt(
    filesystem: S3FileSystem, method: str, url: str, arguments: dict[str, Any]
) -> dict[str, Any]:
    try:
        answer = await filesystem._call_s3(method, **arguments)
        if body := answer.get("Body"):
            async with body:
                answer["Body"] = await body.read()
        return answer
    except _NETWORK_FAULTS as error:
        raise PassingFaultError(str(error) or type(error).__name__) from None
    except exceptions.BotoCoreError as error:
        raise OneShotError(f"{url}: {error}") from None
    except OSError as error:
        if not isinstance(error.__cause__, exceptions.ClientError):
            raise
        raise _refusal(url, error.__cause__.response) from None


def _refusal(url: str, response: dict[str, Any]) -> Exception:
    status, said = response["ResponseMetadata"]["HTTPStatusCode"], response.get("Error", {})
    code = said.get("Code", status)
    text = f"{said.get('Message')} ({code})"
    if code in _PASSING_CODES or status in _PASSING_STATUSES:
        return PassingFaultError(text)
    return OSError(_ERRNOS[code], text, url) if code in _ERRNOS else OneShotError(f"{url}: {text}")


def _parse_objects(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """Takes the objects out of a page of a listing, and leaves the rest of the page to botocore.

    Its general parser spends so long on each key that it would undo the gain of listing in parallel.
    """
    if response_dict["status_code"] != 200:
        return
    try:
        page = ElementTree.fromstring(response_dict["body"])
    except ElementTree.ParseError:
        return  # Botocore reports this, and the request is then repeated.
    namespace = page.tag[: page.tag.find("}") + 1]
    contents, key, size, etag = (f"{namespace}{name}" for name in ("Contents", "Key", "Size", "ETag"))
    customized_response_dict["Contents"] = [
        {
            "Key": listed.findtext(key),
            "Size": int(listed.findtext(size, "0")),
            "ETag": listed.findtext(etag, ""),
        }
        for listed in page.findall(contents)
    ]
    page[:] = [child for child in page if child.tag != contents]
    response_dict["body"] = ElementTree.tostring(page)


@cache
def _filesystem() -> S3FileSystem:
    config = {
        "connect_timeout": SILENCE_SECONDS,
        "read_timeout": SILENCE_SECONDS,
        "max_pool_connections": 2 * CONCURRENT_REQUESTS,
        "retries": {"total_max_attempts": 1},
        "parameter_validation": False,  # The requests are all our own, and checking them takes time.
    }
    session = AioSession()
    session.register("before-parse.s3.ListObjectsV2", _parse_objects)
    filesystem = S3FileSystem(session=session, config_kwargs=config, skip_instance_cache=True)
    filesystem.retries = 1  # The retries of s3fs and botocore would multiply ours, and miss a cut body.
    return filesystem
