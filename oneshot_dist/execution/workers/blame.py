"""Decides, in the driver, what to try next when a block fails, and which of its rows are to blame."""

import itertools
import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import pyarrow as pa

from oneshot_dist.errors import OneShotError, WorkerBugError, WorkerLostError
from oneshot_dist.execution.workers.faults import lasting
from oneshot_dist.execution.workers.runner import Cause, Crash, Failure, Finishing, Reply, Request
from oneshot_dist.messages import notice

_PARTS = 32  # Rows that fail together are split this many ways, and again, until one fails alone.
_FAILURES_TO_BLAME = 2
_FAILURES_TO_STOP = 8


@dataclass
class _Block:
    table: pa.Table
    outputs: dict[int, pa.Table] = field(default_factory=dict)  # Each is under the first row of its part.
    crashes: list[Crash] = field(default_factory=list)
    settled_rows: int = 0
    has_failed: bool = False


class _Try(NamedTuple):
    """With no `rows`, this is the whole block if none of its rows are settled, and else only its finish."""

    block: _Block
    rows: range | None = None
    failures: int = 0


class Attempts:
    """Turns blocks into requests, and replies into exactly one result for each block."""

    def __init__(self, has_finish: bool) -> None:
        self._has_finish = has_finish
        self._numbers = itertools.count()
        self._waiting: deque[_Try] = deque()
        self._sent: dict[int, _Try] = {}
        self._failures_in_a_row = 0

    @property
    def in_flight(self) -> int:
        return len(self._sent)

    def next_request(self, blocks: Iterator[pa.Table]) -> Request | None:
        """Returns something to try again, or else the next of `blocks`, if there is either."""
        if self._waiting:
            attempt = self._waiting.popleft()
        elif (fresh := next(blocks, None)) is not None:
            attempt = _Try(_Block(fresh))
        else:
            return None
        number, (block, rows, _) = next(self._numbers), attempt
        self._sent[number] = attempt
        if rows is not None:
            return Request(number, block.table[rows.start : rows.stop], None)
        finishing = Finishing(block.table, _in_order(block), sorted(block.crashes))
        table = None if block.settled_rows else block.table
        return Request(number, table, finishing if self._has_finish else None)

    def results(self, reply: Reply) -> Iterator[Any]:
        """Yields a block's result if this reply completes it."""
        attempt = self._sent.pop(reply.number)
        block, rows, _ = attempt
        if reply.error:
            raise reply.error
        if reply.failure:
            self._count(attempt, reply.failure)
            self._try_again_or_blame(attempt, reply.failure)
        else:
            self._failures_in_a_row = 0
            if rows is None:
                yield reply.value
            else:
                block.outputs[rows.start] = reply.value
                block.settled_rows += len(rows)
        if rows is not None and block.settled_rows == len(block.table):
            if self._has_finish:
                self._waiting.appendleft(_Try(block))
            else:
                yield pa.concat_tables(_in_order(block))

    def _count(self, attempt: _Try, failure: Failure) -> None:
        """Stops the run if nothing works.

        A block's first failure does not count, since a lost node fails many blocks at once. Nor does one in a
        block of which some part has worked, since there the rows are at fault.
        """
        if failure.while_building and failure.cause is not Cause.DEATH:
            raise _error(failure)
        block, rows, _ = attempt
        is_only_too_large = failure.cause is Cause.MEMORY and len(rows or block.table) > 1
        if block.has_failed and not is_only_too_large and (failure.while_building or not block.outputs):
            self._failures_in_a_row += 1
        block.has_failed = True
        if self._failures_in_a_row >= _FAILURES_TO_STOP:
            raise _error(failure)

    def _try_again_or_blame(self, attempt: _Try, failure: Failure) -> None:
        block, rows, failures = attempt
        _announce(failure)
        # A single row that lacks memory has already been tried again after every pause.
        is_last_try = failures + 1 >= _FAILURES_TO_BLAME or failure.cause is Cause.MEMORY
        can_split = len(rows) > 1 if rows else block.settled_rows < len(block.table)
        if failure.while_building:
            self._waiting.appendleft(attempt)
        elif can_split:
            self._waiting.extend(_Try(block, part) for part in _parts(rows or range(len(block.table))))
        elif not is_last_try:
            self._waiting.append(attempt._replace(failures=failures + 1))
        elif rows and self._has_finish:
            block.crashes.append(Crash(rows.start, failure.detail if failure.cause is Cause.BUG else None))
            block.settled_rows += 1
        else:
            raise _error(failure)


def _parts(rows: range) -> list[range]:
    size = math.ceil(len(rows) / _PARTS)
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _in_order(block: _Block) -> list[pa.Table]:
    return [block.outputs[row] for row in sorted(block.outputs)]


def _announce(failure: Failure) -> None:
    if failure.cause is Cause.MEMORY:
        notice(f"Trying again after: {failure.detail}")
    else:
        what = f"met a bug ({failure.detail.splitlines()[-1]})" if failure.cause is Cause.BUG else "died"
        notice(f"A worker {what}; another takes its work, a piece at a time.")


def _error(failure: Failure) -> OneShotError:
    if failure.cause is Cause.BUG:
        return WorkerBugError(failure.detail)
    if failure.cause is Cause.MEMORY:
        return lasting(failure.detail)
    return WorkerLostError("workers keep dying, perhaps for lack of memory; run the command again to resume")
