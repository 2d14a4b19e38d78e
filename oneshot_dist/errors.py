"""The failures that a user can act on. Anything else is a bug and keeps its traceback."""

from typing import Any


class OneShotError(Exception):
    """Stops the job. The message names the file or setting, and the cause."""


class WorkerLostError(OneShotError):
    """A worker process or its machine died, through no known fault of the input."""


class WorkerBugError(OneShotError):
    """A worker raised an exception that nobody foresaw. The message holds the worker's traceback."""

    def __init__(self, traceback: str) -> None:
        super().__init__(f"a worker met a bug in oneshot-dist; please report this:\n{traceback}")


class OutageError(OneShotError):
    """The store or the network stayed down for as long as we wait."""


class BadSourceError(OneShotError):
    """A data set is damaged, so reading it again would fail again."""


class BusyError(OneShotError):
    """Another process is writing the same output."""


class PartlyFailedError(OneShotError):
    """The job failed, but may have a summary to show for it."""

    def __init__(self, message: str, summary: dict[str, Any] | None = None, exit_code: int = 1) -> None:
        super().__init__(message)
        self.summary, self.exit_code = summary, exit_code


class DivergedError(OneShotError):
    """A loss or a weight stopped being finite."""


class BadImageError(Exception):
    """One photo cannot be used. Jobs record `status` for it and go on."""

    def __init__(self, status: str, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail


ACTIONABLE = OneShotError, OSError, MemoryError


def described(error: BaseException) -> str:
    if isinstance(error, MemoryError):
        return f"out of memory. {error}".strip()
    return (
        f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    )
