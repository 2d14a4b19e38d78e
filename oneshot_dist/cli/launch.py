"""Builds a command's spec, and runs it here or on a cluster."""

from collections.abc import Callable
from typing import Any, NamedTuple

from oneshot_dist.cli.output import Summary, answer, show_summary
from oneshot_dist.errors import OneShotError


class Launch(NamedTuple):
    assignments: list[str] | None
    as_json: bool
    address: str | None
    detach: bool

    def flags(self, job: str, show: Callable[[Summary], None] = show_summary, **flags: Any) -> None:
        values = {name: value for name, value in flags.items() if value is not None}
        answer(
            lambda: self._run({"job": job} | values, job), self.as_json, show_summary if self.detach else show
        )

    def file(self, path: str) -> None:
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
