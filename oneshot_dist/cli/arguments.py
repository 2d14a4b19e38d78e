"""Arguments that several commands share."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from oneshot_dist.files.storage import Location

Address = Annotated[
    str | None, typer.Option(metavar="URL", help="Run on the Ray cluster with this dashboard.")
]
Detach = Annotated[bool, typer.Option("--detach", help="With --address: print the job's id, and return.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the summary as one JSON object.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting of the job; repeatable.")
]
Count = Annotated[int, typer.Option(min=1)]
Detector = Annotated[str | None, typer.Option(help="As for ingest. Default: the model's own.")]
ModelPath = Annotated[str, typer.Argument(metavar="MODEL", help="What train wrote.")]
ShardsPath = Annotated[str, typer.Argument(metavar="SHARDS", help="What ingest wrote.")]
ResultsPath = Annotated[str, typer.Argument(metavar="RESULTS", help="What tag wrote.")]


def group(purpose: str) -> typer.Typer:
    """Returns a group of commands that prints plain help and plain tracebacks."""
    return typer.Typer(
        help=purpose,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def out_option(what: str) -> Any:
    return typer.Option(metavar="PATH", help=f"Where {what}: a local path or an s3:// URL.")


def location(text: str) -> Location:
    """Returns the location of a path or URL. Storage is imported late, so that help is instant."""
    from oneshot_dist.files.storage import Location

    return Location.of(text)
