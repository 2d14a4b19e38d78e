"""Stages that misbehave as the words in their rows say. They import little, so that workers start fast."""

import errno
import os
import signal
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from oneshot_dist.errors import BadSourceError
from oneshot_dist.execution.workers import Stage

_FAULTS = {
    "odd": ZeroDivisionError,
    "huge": MemoryError,
    "offline": partial(OSError, errno.ESTALE),
    "damaged": BadSourceError,
}


class Receipt(NamedTuple):
    block: pa.Table
    tables: list[pa.Table]
    crashes: list
    process: int

    @property
    def words(self):
        return [word for table in self.tables for word in table["word"].to_pylist()]


def stage(name, *arguments):
    return Stage(f"{__name__}:{name}", arguments)


def block(*words):
    return pa.table({"word": words})


def fail_once(marker):
    if not Path(marker).exists():
        Path(marker).touch()
        raise OSError(errno.EIO, "a blip")
    return marker


def fussy(resources):
    def work(table):
        for word in table["word"].to_pylist():
            if word in _FAULTS:
                raise _FAULTS[word](word)
            if word == "poison":
                os.kill(os.getpid(), signal.SIGKILL)
            if word == "heavy" and len(table) > 1:
                raise MemoryError(word)
            if word.startswith("/"):
                fail_once(word)
        return table

    return work


def signing(resources, column):
    return lambda table: table.append_column(column, pa.repeat(os.getpid(), len(table)))


def held(resources, folder):
    """Leaves its process's id in the folder, and then waits until the folder has a file named `go`."""

    def work(table):
        (folder / f"{os.getpid()}.pid").touch()
        while not (folder / "go").exists():
            time.sleep(0.05)
        return table

    return work


def slow(resources):
    return lambda table: time.sleep(0.5) or table


def broken(resources):
    raise KeyError("no such layer")


def fatal(resources):
    os._exit(1)


def receipts(resources, marker=None):
    def finish(block, tables, crashes):
        if marker:
            fail_once(marker)
        return Receipt(block, tables, crashes, os.getpid())

    return finish
