"""The `oneshot reproduce` commands, which rerun the papers' experiments and print their tables."""

from typing import Annotated, Any

import typer

from oneshot_dist.cli.arguments import AsJson, Count, group
from oneshot_dist.cli.launch import Launch, with_launch_options
from oneshot_dist.cli.output import Summary, answer, show_markdown

app = group("Rerun a paper's experiments.")

_COLUMNS = {
    "verification": "Verification",
    "base_top1": "Base top-1",
    "top1": "Low-shot top-1",
    "coverage_at_99": "Coverage at 99%",
    "coverage_at_99_9": "At 99.9%",
    "norm_ratio": "Norm ratio",
}


@app.command("one-shot")
@with_launch_options
def one_shot(
    launch: Launch,
    source: Annotated[str, typer.Argument(help="Shards, or anything that ingest takes.")],
    out: Annotated[str, typer.Option(metavar="PATH", help="Where its files go.")] = "reproduce-output",
    test: Annotated[str | None, typer.Option(help="Test photos. Default: the source is split.")] = None,
    method: Annotated[list[str] | None, typer.Option(help="Repeatable. Default: all.")] = None,
    seeds: Count = 3,
    low_shot: Annotated[int | None, typer.Option(min=2, help="People to cut down to one photo.")] = None,
    embedder: Annotated[str | None, typer.Option(help="As for train; compares only classifiers.")] = None,
    detector: Annotated[str | None, typer.Option(help="As for ingest.")] = None,
    face: Annotated[str, typer.Option(help="As for ingest.")] = "dominant",
    size: Annotated[int, typer.Option(help="As for ingest.")] = 112,
) -> None:
    """Guo and Zhang's tables 1, 3 and 4 on any labelled set. --set applies to every training."""
    launch._replace(assignments=None).from_flags(
        "reproduce", _show_methods, source=source, out=out, test=test, methods=method, seeds=seeds,
        low_shot=low_shot, embedder=embedder, detector=detector, face=face, size=size,
        training=launch.assignments,
    )  # fmt: skip


@app.command("n-tuple")
def n_tuple(
    source: Annotated[str, typer.Argument(metavar="ORL_DIR", help="A folder of crops for each person.")],
    splits: Count = 20,
    train: Annotated[int, typer.Option(min=1, help="Images of each person to store.")] = 5,
    tuples: Count = 500,
    tuple_size: Count = 4,
    levels: Annotated[int, typer.Option(min=2, max=256, help="Of the compiled classifier.")] = 8,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: AsJson = False,
) -> None:
    """Lucas's n-tuple classifiers on pixels: mean error in percent."""

    def work() -> Summary:
        from oneshot_dist.commands.reproduce.n_tuple import reproduce

        return reproduce(source, splits, train, tuples, tuple_size, levels, seed)

    answer(work, as_json)


def _show_methods(summary: Summary) -> None:
    rows = []
    for method in summary["methods"].values():
        diverged = f", {method['diverged']} diverged" if method["diverged"] else ""
        rows.append([method["title"] + diverged, *(_cell(method, column) for column in _COLUMNS)])
    show_markdown(["Method", *_COLUMNS.values()], rows)
    typer.echo(f"\nPercent: mean ± deviation over {summary['seeds']} seeds (published, on other data).")


def _cell(method: dict[str, Any], column: str) -> str:
    forms = {"mean": "{:.1f}", "deviation": "± {:.1f}", "published": "({:.2f})"}
    return " ".join(
        form.format(value) for part, form in forms.items() if (value := method[part].get(column)) is not None
    )
