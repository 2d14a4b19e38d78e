"""Runs a spec in this process. A stage is imported only when needed, since some take seconds."""

from importlib import import_module
from typing import Any

from oneshot_dist.spec import JobSpec


def run_job(spec: JobSpec) -> dict[str, Any]:
    """Returns the summary that `--json` prints."""
    return import_module(f"oneshot_dist.{spec.job}.job").run(spec)
