"""Tells a fault that may pass from one that will not, and waits for it to pass."""

import errno
import time
from collections.abc import Callable

from oneshot_dist.errors import OutageError
from oneshot_dist.messages import notice

PAUSES = (1, 2, 4, 8, 15, 30)  # These are the seconds between tries.
_PASSING_ERRNOS = {errno.EIO, errno.EBUSY, errno.EAGAIN, errno.ESTALE, errno.ETIMEDOUT}


def patiently[R](attempt: Callable[[], R], say: Callable[[str], None] = notice) -> R:
    """Calls `attempt` until no passing fault of a store or network disk stops it, or the pauses run out."""
    pauses = iter(PAUSES)
    while True:
        try:
            return attempt()
        except Exception as error:
            if getattr(error, "errno", None) not in _PASSING_ERRNOS:
                raise
            if (pause := next(pauses, None)) is None:
                raise OutageError(f"{error}. It did not pass; run the command again to resume") from None
            say(f"Trying again after: {error}")
        time.sleep(pause)
