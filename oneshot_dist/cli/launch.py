"""Builds a command's spec, and runs it here or on a cluster."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from oneshot_dist.cli.arguments import Address, AsJson, Assignments, Detach
from oneshot_dist.cli.output import Summary, answer, show_summary
from oneshot_dist.errors import OneShotError


class Launch(NamedTuple):
    """The options that every job's command takes, which say where it runs and how it reports."""

    address: Address = None
    detach: Detach = False
    assignments: Assignments = None
    as_json: AsJson = False

    def from_flags(self, job: str, show: Callable[[Summary], None] = show_summary, **flags: Any) -> None:
        """Runs a job with these settings. A flag that is None leaves its setting at the default."""
        values = {name: value for name, value in flags.items() if value is not None}
        answer(
            lambda: self._run({"job": job} | values, job), self.as_json, show_summary if self.detach else show
        )

    def from_file(self, path: str) -> None:
        """Runs the job that a YAML file describes."""

        def work() -> Summary:
            from oneshot_dist.jobs.load import read_job_file

            return self._run(read_job_file(path), path)

        answer(work, self.as_json, show_summary)

    def _run(self, values: dict[str, Any], source: str) -> Summary:
        from oneshot_dist.jobs.run import run_job
        from oneshot_dist.spec.building import build_spec

        spec = build_spec(values, self.assignments or (), source)
        if self.address:
            from oneshot_dist.jobs.cluster import run_on

            return run_on(self.address, spec, self.detach)
        if self.detach:
            raise OneShotError("--detach needs --address")
        return run_job(spec)


def with_launch_options(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options of `Launch`, which it receives together as its first argument."""

    @functools.wraps(command)
    def wrapper(**arguments: Any) -> None:
        launch = Launch(*(arguments.pop(name) for name in Launch._fields))
        command(launch, **arguments)

    # Typer builds a command's options from its signature.
    _, *parameters = inspect.signature(command).parameters.values()
    parameters += inspect.signature(Launch).parameters.values()
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return wrapper
