"""A request of S3, tried again through an outage. A refusal becomes the error that a disk would give."""

import errno
import math
import threading
import time
from collections.abc import Callable
from functools import cache
from itertools import count
from typing import Any

import boto3
from botocore import exceptions, parsers
from botocore.config import Config

from oneshot_dist.errors import OneShotError, OutageError
from oneshot_dist.files.storage import CONCURRENT_REQUESTS
from oneshot_dist.messages import notice

PATIENCE_SECONDS = 60.0
SILENCE_SECONDS = 15.0
_QUIET_TRIES = 2  # a dropped connection or a SlowDown is everyday
_NETWORK_FAULTS = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
    exceptions.FlexibleChecksumError,
    parsers.ResponseParserError,
)
_PASSING_CODES = {
    "RequestTimeout",
    "ConditionalRequestConflict",
    "OperationAborted",
    "IncompleteBody",
    "BadDigest",
}
# Those that are about the one object. A HEAD's answer has no body, so its code is only a number.
_ERRNOS = {
    **dict.fromkeys(("NoSuchKey", "NoSuchBucket", "404"), errno.ENOENT),
    **dict.fromkeys(("AccessDenied", "InvalidObjectState", "403"), errno.EACCES),
    "PreconditionFailed": errno.EEXIST,
}
_making_a_client = threading.Lock()
_gave_up_at = -math.inf


def patiently[T](url: str, request: Callable[[Any], T]) -> T:
    """`request` takes boto3's client, and must do no harm if it is repeated."""
    global _gave_up_at
    began = time.monotonic()
    for tries in count(1):
        try:
            with _making_a_client:
                client = _client()
            answer, _gave_up_at = request(client), -math.inf
            return answer
        except _NETWORK_FAULTS as error:
            fault = str(error)
        except exceptions.ClientError as error:
            fault = _passing_fault(url, error)
        except exceptions.BotoCoreError as error:
            raise OneShotError(f"{url}: {error}") from None
        # Or each step of tidying up after an outage would wait as long again.
        now = time.monotonic()
        if now - began > PATIENCE_SECONDS or now - _gave_up_at < PATIENCE_SECONDS:
            _gave_up_at = now
            break
        if tries > _QUIET_TRIES:
            notice(f"Trying again after: {fault}")
        time.sleep(min(0.1 * 2**tries, PATIENCE_SECONDS / 6))
    raise OutageError(f"{url}: {fault}. It did not pass; run the command again to resume")


def _passing_fault(url: str, error: Any) -> str:
    """Raises any other."""
    status, said = error.response["ResponseMetadata"]["HTTPStatusCode"], error.response.get("Error", {})
    code = said.get("Code", status)
    text = f"{said.get('Message')} ({code})"
    if code in _PASSING_CODES or status in (408, 429, 500, 502, 503, 504):
        return text
    raise (OSError(_ERRNOS[code], text, url) if code in _ERRNOS else OneShotError(f"{url}: {text}")) from None


@cache
def _client() -> Any:
    config = Config(
        connect_timeout=SILENCE_SECONDS,
        read_timeout=SILENCE_SECONDS,
        retries={"total_max_attempts": 1},  # its own would multiply ours, and miss a body that is cut short
        max_pool_connections=2 * CONCURRENT_REQUESTS,
    )
    return boto3.Session().client("s3", config=config)
