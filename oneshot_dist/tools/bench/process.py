"""Runs a whole process, and takes its time and memory."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from typing import Any, NamedTuple

import psutil

from oneshot_dist.errors import OneShotError


class Timed(NamedTuple):
    seconds: float
    gib: float  # the peak of all its processes together, with shared pages counted once
    printed: Any  # its standard output, parsed as JSON


def time_oneshot(*arguments: object) -> Timed:
    return time_python("-m", "oneshot_dist", *arguments, "--json")


def time_python(*arguments: object, **environment: str) -> Timed:
    command, sizes, ended = [sys.executable, *map(str, arguments)], [0], threading.Event()
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        began = time.perf_counter()

        def watch() -> None:
            cost = 0.0
            # Poll ever less often: reading the memory slows what is timed, and more so for more memory.
            while not ended.wait(max(10 * cost, min(1, 0.05 + (time.perf_counter() - began) / 20))):
                before = time.thread_time()
                with contextlib.suppress(psutil.Error):
                    family = process, *process.children(recursive=True)
                    sizes.append(sum(member.memory_full_info().pss for member in family))
                cost = time.thread_time() - before

        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": log}
        with psutil.Popen(command, env=os.environ | environment, **streams) as process:
            threading.Thread(target=watch, daemon=True).start()
            _, status = os.waitpid(process.pid, 0)  # psutil's own wait polls
            seconds = time.perf_counter() - began
            ended.set()
        output.seek(0)
        log.seek(0)
        if status:
            raise OneShotError(
                f"{' '.join(command[1:])} failed:\n{log.read().decode(errors='replace')[-2000:]}"
            )
        return Timed(seconds, max(sizes) / 2**30, json.loads(output.read() or "null"))
