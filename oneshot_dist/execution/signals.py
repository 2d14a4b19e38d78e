"""All handling of Ctrl-C and of a scheduler's SIGTERM. Both stop a command so that it can tidy up."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_STOPS = signal.SIGINT, signal.SIGTERM
_RETRY_SECONDS = 0.01  # A stop that cannot be raised at once comes again as SIGALRM after this long.


@contextmanager
def stoppable() -> Iterator[list[int]]:
    """Raises KeyboardInterrupt in the block when a stop arrives. Yields the signals that have come so far."""
    arrived: list[int] = []
    is_working, show_unraisable = True, sys.unraisablehook

    def stop(number: int, frame: FrameType | None) -> None:
        if not is_working:  # The work is over, so a stop would only cut Ray's shutdown short.
            return
        if number in _STOPS:
            arrived.append(number)
        # Raising inside importlib can leave its lock held, and then other threads hang at their next import.
        if not (frame and frame.f_code.co_filename == "<frozen importlib._bootstrap>"):
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)

    def stop_again(lost: Any) -> None:
        """Python drops an exception that is raised in a finalizer, so the stop has to be repeated."""
        if lost.exc_type is KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
        else:
            show_unraisable(lost)

    sys.unraisablehook = stop_again
    signal.signal(signal.SIGALRM, stop)
    for number in _STOPS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop)
    try:
        yield arrived
    finally:
        is_working = False
        signal.setitimer(signal.ITIMER_REAL, 0)


@contextmanager
def handlers_restored() -> Iterator[list[signal.Signals]]:
    """Undoes any change that the block makes to our handlers. Yields the signals that this thread may set."""
    numbers = [*_STOPS, signal.SIGALRM] if threading.current_thread() is threading.main_thread() else []
    handlers = {number: signal.getsignal(number) for number in numbers}
    try:
        yield numbers
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """Holds a stop back until the block ends, since it would leave a new process half started."""
    arrived: list[int] = []
    try:
        with handlers_restored() as numbers:
            for number in numbers:
                signal.signal(number, lambda number, _: arrived.append(number))
            yield
    finally:
        if arrived:
            signal.raise_signal(arrived[0])


@contextmanager
def ctrl_c_blocked() -> Iterator[None]:
    """A process that starts in the block inherits this, and so is deaf to Ctrl-C even while it imports."""
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
