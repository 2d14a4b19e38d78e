"""The `oneshot jobs` commands, which list, follow and stop jobs on a Ray cluster."""

from typing import TYPE_CHECKING, Annotated

import typer

from oneshot_dist.cli.arguments import AsJson, group
from oneshot_dist.cli.output import answer, show_rows

if TYPE_CHECKING:
    from oneshot_dist.jobs.cluster import Cluster

app = group("List, follow and stop jobs on a Ray cluster.")

Address = Annotated[str, typer.Option(metavar="URL", help="The head's dashboard.")]
Job = Annotated[str, typer.Argument(help="The id that submitting it printed.")]
_LOCAL_DASHBOARD = "http://127.0.0.1:8265"


@app.command("list")
def list_jobs(address: Address = _LOCAL_DASHBOARD, as_json: AsJson = False) -> None:
    """Show the cluster's oneshot jobs, oldest first."""
    columns = ["job", "status", "started", "ended", "exit_code"]
    answer(
        lambda: {"jobs": _cluster(address).jobs()},
        as_json,
        lambda summary: show_rows(summary["jobs"], columns),
    )


@app.command()
def status(job: Job, address: Address = _LOCAL_DASHBOARD, as_json: AsJson = False) -> None:
    """Show how a job is doing."""
    answer(lambda: _cluster(address).status(job), as_json)


@app.command()
def logs(
    job: Job,
    follow: Annotated[bool, typer.Option("--follow", help="Until it ends; then exit with its code.")] = False,
    address: Address = _LOCAL_DASHBOARD,
    as_json: AsJson = False,
) -> None:
    """Print a job's log."""
    if follow:
        answer(lambda: _cluster(address).follow(job), as_json)
    else:
        answer(
            lambda: {"log": _cluster(address).logs(job)},
            as_json,
            lambda summary: print(summary["log"], end=""),
        )


@app.command()
def stop(job: Job, address: Address = _LOCAL_DASHBOARD, as_json: AsJson = False) -> None:
    """End a job. Submitting it again resumes it."""
    answer(lambda: _cluster(address).stop(job), as_json)


def _cluster(address: str) -> Cluster:
    from oneshot_dist.jobs.cluster import Cluster

    return Cluster(address)
