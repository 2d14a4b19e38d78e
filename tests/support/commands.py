"""Calling `oneshot`, in this process so that tests share one Ray, or as a process of its own."""

import csv
import json
import subprocess
import sys

from typer.testing import CliRunner

from oneshot_dist.cli.main import app
from oneshot_dist.tools.bench.process import time_oneshot


def sets(**settings):
    """`a__b=1` becomes `--set a.b=1`."""
    return [f"--set={name.replace('__', '.')}={value}" for name, value in settings.items()]


def oneshot(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def refused(*arguments):
    """The error message of a command that must fail."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr.rpartition("error: ")[2]


def command_line(*arguments):
    return [sys.executable, "-m", "oneshot_dist", *map(str, arguments)]


def oneshot_process(*arguments, **options):
    return json.loads(subprocess.check_output(command_line(*arguments, "--json"), **options))


def measured(*arguments):
    """The summary, with the time and the peak memory of all the command's processes together."""
    timed = time_oneshot(*arguments)
    return timed.printed | {"peak_gib": round(timed.gib, 2), "seconds": round(timed.seconds, 1)}


def read_csv(file):
    with open(file, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def exported(results, folder):
    oneshot("export", results, "--out", folder / "tags.jsonl")
    return [json.loads(line) for line in (folder / "tags.jsonl").read_bytes().splitlines()]


def show(title, figures):
    print(f"\n{title}: {json.dumps(figures)}")


def with_warnings(*arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout), result.stderr
