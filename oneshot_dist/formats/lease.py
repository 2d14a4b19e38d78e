"""Keeps two processes from writing one folder, and tells whether the process that holds a folder is alive."""

import contextlib
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from pydantic import BaseModel

from oneshot_dist.errors import BusyError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.commit_log import CommitLog
from oneshot_dist.formats.records import Record
from oneshot_dist.messages import notice

LEASE_SECONDS = 30
_BEATS_PER_LEASE = 15
_QUIET_WAIT_SECONDS = 2


class Holder(BaseModel):
    """The process that holds a lease. Its heartbeat is the file `leases/TOKEN` in the leased folder."""

    token: str
    machine: str
    process: int
    started: float


class _ClaimRecord(Record):
    FORMAT = "oneshot-claim"

    holder: Holder


@dataclass(frozen=True)
class Claim:
    """A process's sole right to write something, for as long as its lease lasts."""

    folder: Location
    number: int
    holder: Holder

    def require_held(self) -> None:
        """Raises BusyError if the claim was lost, as it is when its holder stalls for a whole lease.

        Call this before any step that cannot be undone.
        """
        if _holders(self.folder).get(self.number) != self.holder:
            raise BusyError(f"{self.folder.parent}: another process has taken over; run this again")


@contextlib.contextmanager
def leased(
    folder: Location, earlier: Iterable[Holder], refusal: str, oust_suspended: bool = False
) -> Iterator[Holder]:
    """Checks that the earlier holders have ended, and then writes this process's heartbeat during the block.

    Raises BusyError with the text `refusal` if one is alive. A process on this machine counts as alive even
    if it is suspended and its heartbeat has stopped, unless `oust_suspended` is set. Two processes can pass
    this check together, so the caller must then commit the holder to a log, where only one of them can win.
    """
    for other in earlier:
        _require_ended(folder, other, refusal, oust_suspended)
    holder = _this_process()
    file, stop = _heartbeat_file(folder, holder), threading.Event()

    def keep_beating() -> None:
        while not stop.wait(LEASE_SECONDS / _BEATS_PER_LEASE):
            with contextlib.suppress(Exception):  # The holder's work will meet the same fault, and report it.
                file.write(b"%f" % time.time())

    file.write(b"%f" % time.time())
    (thread := threading.Thread(target=keep_beating, daemon=True)).start()
    try:
        yield holder
    finally:
        stop.set()
        thread.join(LEASE_SECONDS / _BEATS_PER_LEASE)
        with contextlib.suppress(Exception):
            file.delete()


@contextlib.contextmanager
def claimed(folder: Location, refusal: str) -> Iterator[Claim]:
    """Keeps other processes out during the block, or raises BusyError if one of them holds the claim.

    `folder` must be used for claims alone. The claim of a process that has died is taken over.
    """
    log, earlier = CommitLog(folder, _ClaimRecord), _holders(folder)
    number = max(earlier, default=0) + 1
    with leased(folder, earlier.values(), refusal) as holder:
        try:
            log.commit(number, _ClaimRecord(holder=holder))
        except FileExistsError:
            raise BusyError(refusal) from None
        try:
            # Freed numbers are used again, so another process may have taken a different one.
            for other_number, other in _holders(folder).items():
                if other != holder:
                    if other != earlier.get(other_number):
                        _require_ended(folder, other, refusal)
                    log.forget(other_number)
            yield Claim(folder, number, holder)
        finally:
            with contextlib.suppress(Exception):  # If this fails, the lease runs out by itself.
                if _holders(folder).get(number) == holder:
                    log.forget(number)


@contextlib.contextmanager
def claimed_in_turn(folder: Location, reason: str) -> Iterator[Claim]:
    """Takes a claim as `claimed` does, but waits for as long as another process holds it."""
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
                # The pause is random so that two processes that collided do not collide again.
                time.sleep(random.uniform(0.02, 0.2))
        yield claim


def _holders(folder: Location) -> dict[int, Holder]:
    log, holders = CommitLog(folder, _ClaimRecord), {}
    for number in log.numbers():
        with contextlib.suppress(FileNotFoundError):  # The holder has just ended.
            holders[number] = log.load(number).holder
    return holders


def _this_process() -> Holder:
    # A process id means something only within one boot and one namespace.
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    namespace = os.stat("/proc/self/ns/pid").st_ino
    return Holder(
        token=secrets.token_hex(8),
        machine=f"{socket.gethostname()} {boot} {namespace}",
        process=os.getpid(),
        started=psutil.Process().create_time(),
    )


def _heartbeat_file(folder: Location, holder: Holder) -> Location:
    return folder / f"leases/{holder.token}"


def _require_ended(folder: Location, holder: Holder, refusal: str, oust_suspended: bool = False) -> None:
    file = _heartbeat_file(folder, holder)
    if holder.machine == _this_process().machine:
        is_alive = _is_running(holder) and (_beats_again(file) if oust_suspended else file.is_file())
    else:
        is_alive = _beats_again(file)
    if is_alive:
        raise BusyError(f"{refusal} (process {holder.process} on {holder.machine.split()[0]})")


def _beats_again(file: Location) -> bool:
    """Waits for the next heartbeat, for a lease at most, and returns whether one came."""
    waited_from = time.time()
    try:
        last = file.read()
        while time.time() < min(float(last), waited_from) + LEASE_SECONDS:
            time.sleep(0.2)
            if file.read() != last:
                return True
    except FileNotFoundError:  # The holder has just ended.
        pass
    return False


def _is_running(holder: Holder) -> bool:
    try:
        process = psutil.Process(holder.process)
        return abs(process.create_time() - holder.started) < 2 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
