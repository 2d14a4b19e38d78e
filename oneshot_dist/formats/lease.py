"""Keeps two processes from writing one folder, and tells whether the process that holds a folder is alive."""

import contextlib
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from oneshot_dist.errors import BusyError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.commit_log import CommitLog
from oneshot_dist.formats.records import Record
from oneshot_dist.formats.results.snapshot import Holder
from oneshot_dist.messages import notice

LEASE_SECONDS = 30
_BEATS_A_LEASE = 15
_QUIET_WAIT_SECONDS = 2


class _ClaimRecord(Record):
    FORMAT = "oneshot-claim"

    holder: Holder


@dataclass(frozen=True)
class Claim:
    """A process's sole right to write something."""

    folder: Location
    number: int
    holder: Holder

    def require_held(self) -> None:
        """Call this before a step that cannot be undone. A holder that stalls for a lease loses its claim."""
        if _holders(self.folder).get(self.number) != self.holder:
            raise BusyError(f"{self.folder.parent}: another process has taken over; run this again")


@contextlib.contextmanager
def claimed(folder: Location, refusal: str) -> Iterator[Claim]:
    """Keeps other processes out for the block. `folder` is for claims alone; a dead one is taken over."""
    log, holder, earlier = CommitLog(folder, _ClaimRecord), this_process(), _holders(folder)
    for other in earlier.values():
        _require_ended(folder, other, refusal)
    number = max(earlier, default=0) + 1
    with beating(folder, holder):
        try:
            log.commit(number, _ClaimRecord(holder=holder))
        except FileExistsError:
            raise BusyError(refusal) from None
        try:
            # Numbers are used again once they are free, so a rival may have taken a different one meanwhile.
            for other_number, other in _holders(folder).items():
                if other != holder:
                    if other != earlier.get(other_number):
                        _require_ended(folder, other, refusal)
                    log.forget(other_number)
            yield Claim(folder, number, holder)
        finally:
            with contextlib.suppress(Exception):  # the lease runs out by itself
                if _holders(folder).get(number) == holder:
                    log.forget(number)


@contextlib.contextmanager
def claimed_in_turn(folder: Location, reason: str) -> Iterator[Claim]:
    """Like `claimed`, but waits for as long as another process holds the claim."""
    tell_at = time.monotonic() + _QUIET_WAIT_SECONDS
    with contextlib.ExitStack() as stack:
        while True:
            try:
                claim = stack.enter_context(claimed(folder, reason))
                break
            except BusyError as busy:
                if time.monotonic() > tell_at:
                    notice(f"{busy}; waiting for it to end.")
                    tell_at = float("inf")
                time.sleep(random.uniform(0.02, 0.2))  # at random, so that two who collided do not again
        yield claim


def _holders(folder: Location) -> dict[int, Holder]:
    log, holders = CommitLog(folder, _ClaimRecord), {}
    for number in log.numbers():
        with contextlib.suppress(FileNotFoundError):  # it has just ended
            holders[number] = log.load(number).holder
    return holders


def _require_ended(folder: Location, holder: Holder, refusal: str) -> None:
    """A process on this machine keeps its claim while it exists, even if it is suspended and cannot beat."""
    is_here = holder.machine == this_process().machine
    if is_here and _is_running(holder) and (folder / f"leases/{holder.token}").is_file():
        raise _busy(holder, refusal)
    require_gone(folder, holder, refusal)


def _busy(holder: Holder, refusal: str) -> BusyError:
    return BusyError(f"{refusal} (process {holder.process} on {holder.machine.split()[0]})")


def this_process() -> Holder:
    # A process id means something only within one boot and one namespace.
    boot, namespace = (
        Path("/proc/sys/kernel/random/boot_id").read_text().strip(),
        os.stat("/proc/self/ns/pid").st_ino,
    )
    return Holder(
        token=secrets.token_hex(8),
        machine=f"{socket.gethostname()} {boot} {namespace}",
        process=os.getpid(),
        started=psutil.Process().create_time(),
    )


@contextlib.contextmanager
def beating(root: Location, holder: Holder) -> Iterator[None]:
    file, stop = root / f"leases/{holder.token}", threading.Event()

    def keep_beating() -> None:
        while not stop.wait(LEASE_SECONDS / _BEATS_A_LEASE):
            with contextlib.suppress(Exception):  # the run itself will meet the same fault
                file.write(b"%f" % time.time())

    file.write(b"%f" % time.time())
    (thread := threading.Thread(target=keep_beating, daemon=True)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join(LEASE_SECONDS / _BEATS_A_LEASE)
        with contextlib.suppress(Exception):
            file.delete()


def require_gone(root: Location, holder: Holder, refusal: str) -> None:
    if is_alive(root, holder):
        raise _busy(holder, refusal)


def is_alive(root: Location, holder: Holder) -> bool:
    """Waits for its next heartbeat, for a lease at most."""
    if holder.machine == this_process().machine and not _is_running(holder):
        return False
    file, waited_from = root / f"leases/{holder.token}", time.time()
    try:
        last = file.read()
        while time.time() < min(float(last), waited_from) + LEASE_SECONDS:
            time.sleep(0.2)
            if file.read() != last:
                return True
    except FileNotFoundError:  # it has just ended
        pass
    return False


def _is_running(holder: Holder) -> bool:
    try:
        process = psutil.Process(holder.process)
        return abs(process.create_time() - holder.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
