"""The one rule for trying a request again while a server or the network is down."""

import math
import time
from collections.abc import Callable
from itertools import count

from oneshot_dist.errors import OutageError
from oneshot_dist.messages import notice

_QUIET_TRIES = 2  # A dropped connection or a request to slow down is not worth a message.
_LONGEST_PAUSE_SECONDS = 10

_gave_up_at = -math.inf


class PassingFaultError(Exception):
    """A request failed in a way that may not happen again."""


def with_retries[T](attempt: Callable[[], T], subject: str, patience_seconds: float) -> T:
    """Repeats `attempt` while it raises PassingFaultError, and then raises OutageError about `subject`.

    Patience counts from the first failure, so that a long transfer gets as much of it as a short one.
    """
    global _gave_up_at
    first_failure = math.inf
    for tries in count(1):
        try:
            answer = attempt()
        except PassingFaultError as error:
            fault, now = error, time.monotonic()
        else:
            _gave_up_at = -math.inf
            return answer
        first_failure = min(first_failure, now)
        # Once one request has given up, the steps that tidy up after it must not each wait as long again.
        if now - first_failure > patience_seconds or now - _gave_up_at < patience_seconds:
            _gave_up_at = now
            break
        if tries > _QUIET_TRIES:
            notice(f"Trying again after: {fault}")
        time.sleep(min(0.1 * 2 ** min(tries, 10), patience_seconds / 6, _LONGEST_PAUSE_SECONDS))
    raise OutageError(f"{subject}: {fault}. It did not pass; run the command again to resume")
