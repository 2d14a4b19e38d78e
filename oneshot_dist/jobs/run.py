"""Runs a spec in this process."""

from collections.abc import Callable
from typing import Any

from oneshot_dist.execution.cluster import is_embedded
from oneshot_dist.jobs.paths import require_shared
from oneshot_dist.messages import notice
from oneshot_dist.spec import ChainSpec, JobSpec, StepSpec


def run_job(spec: JobSpec) -> dict[str, Any]:
    """Returns the summary that `--json` prints."""
    if isinstance(spec, ChainSpec):
        summaries = {}
        for number, step in enumerate(spec.steps, 1):
            notice(f"\n[{number}/{len(spec.steps)}] {step.job}")
            summaries[f"{number} {step.job}"] = run_job(step)
        return summaries
    if not is_embedded():
        require_shared(spec)
    return _command(spec)(spec)


def _command(spec: StepSpec) -> Callable[[Any], dict[str, Any]]:
    """Imports only the command that is needed, because some take seconds to import."""
    run: Callable[[Any], dict[str, Any]]
    match spec.job:
        case "ingest":
            from oneshot_dist.commands.ingest.job import run
        case "train":
            from oneshot_dist.commands.train.job import run
        case "evaluate":
            from oneshot_dist.commands.evaluate.job import run
        case "calibrate":
            from oneshot_dist.commands.calibrate.job import run
        case "verify":
            from oneshot_dist.commands.verify.job import run
        case "tag":
            from oneshot_dist.commands.tag.job import run
        case "export":
            from oneshot_dist.commands.export.job import run
        case "learn":
            from oneshot_dist.commands.learn.job import run
        case "discover":
            from oneshot_dist.commands.discover.job import run
        case "reproduce":
            from oneshot_dist.commands.reproduce.job import run
        case "doctor":
            from oneshot_dist.commands.doctor.job import run
    return run
