"""`make install` finds the right Python on machines whose PATH the tests make up."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.servers import program

PROJECT = Path(__file__).parents[1]
REAL_PYTHON = os.path.realpath(sys.executable)
# It answers the question about its version, and can do nothing else.
NEWER_PYTHON = '[ "$1" = -c ] && echo 3.15'


def write_program(file, script):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\n{script}\n")
    file.chmod(0o755)


class Machine:
    """A checkout, and a PATH with a newer `python3` and a `python3.14` that fails as pyenv's shim does."""

    def __init__(self, root):
        self.root, self.checkout = root, root / "a checkout"
        self.shims, self.programs = root / "shims", root / "bin"
        (self.checkout / "infra").mkdir(parents=True)
        for name in (
            "Makefile",
            ".python-version",
            "pyproject.toml",
            "constraints.txt",
            "infra/environment.sh",
        ):
            shutil.copy(PROJECT / name, self.checkout / name)
        write_program(self.shims / "python3.14", "echo 'pyenv: python3.14: command not found' >&2; exit 127")
        write_program(self.programs / "python3", NEWER_PYTHON)
        for name in ("bash", "make", "rm", "touch"):
            (self.programs / name).symlink_to(program(name))

    def add_python(self):
        (self.programs / "python3.14").symlink_to(REAL_PYTHON)

    def add_uv(self, can_download=True):
        """Adds a uv that records its calls, and finds a Python only after it has downloaded one."""
        download = f"touch '{self.root}/downloaded'" if can_download else "echo 'no network' >&2; exit 2"
        write_program(
            self.programs / "uv",
            f"""echo "$*" >> '{self.root}/uv-calls'
            case "$1 $2" in
              "python install") {download} ;;
              "python find") [ -e '{self.root}/downloaded' ] && echo '{REAL_PYTHON}' ;;
            esac""",
        )

    def uv_calls(self, command):
        return [
            call for call in (self.root / "uv-calls").read_text().splitlines() if call.startswith(command)
        ]

    def make_install(self):
        environment = {"PATH": f"{self.shims}:{self.programs}", "PIP_CONFIG_FILE": os.devnull}
        return subprocess.run(
            [self.programs / "make", "install"],
            cwd=self.checkout,
            env=environment,
            capture_output=True,
            text=True,
        )

    def assert_installs(self):
        result = self.make_install()
        assert result.returncode == 0, result.stderr
        assert os.path.realpath(self.checkout / ".venv/bin/python") == REAL_PYTHON


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_python_that_runs_is_used_and_libraries_follow_the_constraints(machine):
    machine.add_python()
    machine.add_uv()
    machine.assert_installs()
    machine.assert_installs()
    (call,) = machine.uv_calls("pip install")
    assert "--constraint constraints.txt" in call
    assert not machine.uv_calls("python install")

    os.utime(machine.checkout / ".venv/installed", (0, 0))
    machine.assert_installs()
    assert len(machine.uv_calls("pip install")) == 2


def test_uv_supplies_a_missing_python(machine):
    machine.add_uv()
    machine.assert_installs()
    (call,) = machine.uv_calls("python install")
    assert call.endswith(" 3.14")


@pytest.mark.parametrize("has_uv", [False, True])
def test_with_no_python_to_be_had_one_line_says_what_to_install(machine, has_uv):
    if has_uv:
        machine.add_uv(can_download=False)
    result = machine.make_install()
    (line,) = (line for line in (result.stdout + result.stderr).splitlines() if not line.startswith("make"))
    assert result.returncode != 0
    assert line.startswith("Install Python 3.14")
    assert not (machine.checkout / ".venv").exists()


def test_an_environment_that_another_python_made_is_rebuilt(machine):
    machine.add_python()
    machine.add_uv()
    write_program(machine.checkout / ".venv/bin/python", NEWER_PYTHON)
    for name in ("installed", "left-over"):
        (machine.checkout / ".venv" / name).touch()
    machine.assert_installs()
    assert machine.uv_calls("pip install")
    assert not (machine.checkout / ".venv/left-over").exists()


def test_the_constraints_are_plain_pins_that_cover_every_requirement():
    lines = [line for line in (PROJECT / "constraints.txt").read_text().splitlines() if line[0] != "#"]
    assert all(re.fullmatch(r"[a-z0-9-]+==[a-z0-9.]+", line) for line in lines)
    pins = dict(line.split("==") for line in lines)
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    for requirement in map(Requirement, project["dependencies"] + project["optional-dependencies"]["dev"]):
        pin = pins[canonicalize_name(requirement.name)]
        assert pin in requirement.specifier


def test_the_package_and_the_image_ask_for_the_same_python():
    wanted = (PROJECT / ".python-version").read_text().strip()
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]
    image = (PROJECT / "infra/Dockerfile").read_text()
    assert project["requires-python"].startswith(f">={wanted},")
    assert f"FROM python:{wanted}-" in image
    assert "--constraint constraints.txt" in image
    assert "!constraints.txt" in (PROJECT / "infra/Dockerfile.dockerignore").read_text()
