"""Tells a fault that may pass from one that will not, and waits for it to pass."""

import errno
import time
from collections.abc import Callable
from typing import NamedTuple

from oneshot_dist.errors import OutageError
from oneshot_dist.messages import notice

PAUSES = (1, 2, 4, 8, 15, 30)  # These are the seconds between tries.
_PASSING_ERRNOS = {errno.EIO, errno.EBUSY, errno.EAGAIN, errno.ESTALE, errno.ETIMEDOUT}


class Retries(NamedTuple):
    """Says how a worker waits for a fault to pass. If `sleep` returns True, the job has been stopped."""

    pauses: tuple[float, ...]
    say: Callable[[str], object] = notice
    sleep: Callable[[float], bool | None] = time.sleep

    def call[R](self, attempt: Callable[[], R], waits_for_memory: bool = False) -> R:
        """Calls `attempt` until no passing fault of a store or disk stops it, or the pauses run out."""
        pauses = iter(self.pauses)
        while True:
            try:
                return attempt()
            except Exception as error:
                is_outage = getattr(error, "errno", None) in _PASSING_ERRNOS
                if not (is_outage or (waits_for_memory and is_out_of_memory(error))):
                    raise
                message = str(error) or type(error).__name__
                if (pause := next(pauses, None)) is None:
                    if is_outage:
                        raise lasting(message) from None
                    raise
            self.say(f"Trying again after: {message}")
            if self.sleep(pause):
                raise lasting(message)


def lasting(message: str) -> OutageError:
    return OutageError(f"{message}. It did not pass; run the command again to resume")


def is_out_of_memory(error: Exception) -> bool:
    """Knows torch's error by its name, since this module must not import torch."""
    return isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
