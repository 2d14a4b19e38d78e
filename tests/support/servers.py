"""Real servers on loopback, started and stopped by the tests."""

import os
import shutil
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import pytest


def missing(reason):
    (pytest.fail if os.environ.get("CI") and os.environ.get("ONESHOT_TEST_ASSETS") else pytest.skip)(reason)


def program(name):
    return shutil.which(name) or missing(f"needs {name} on the PATH (see docs/contributing.md)")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if found := check():
                return found
        except OSError:
            pass
        time.sleep(0.1)
    raise TimeoutError(f"{check} never held")


def fetch(url):
    with urllib.request.urlopen(url, timeout=5) as reply:
        return reply.read() or True


@contextmanager
def serving(command, ready_url, **environment):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | environment, **quiet) as server:
        try:
            eventually(lambda: fetch(ready_url))
            yield server
        finally:
            server.kill()
