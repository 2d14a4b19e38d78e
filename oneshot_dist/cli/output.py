"""Prints a command's summary, or its error."""

import contextlib
import io
import json
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

import typer

from oneshot_dist.errors import ACTIONABLE, PartlyFailedError, described
from oneshot_dist.execution.signals import stoppable

Summary = dict[str, Any]


def answer(work: Callable[[], Summary], as_json: bool, show: Callable[[Summary], None] | None = None) -> None:
    """Does a command's work, and then prints its summary or its error and sets the exit code."""

    def report(summary: Summary) -> None:
        if as_json:
            print(json.dumps(summary), file=stdout, flush=True)
            return
        with contextlib.redirect_stdout(stdout):
            (show or show_values)(summary)

    stdout = sys.stdout
    if isinstance(stdout, io.TextIOWrapper):
        stdout.reconfigure(errors="backslashreplace")  # A name may hold letters that the locale lacks.
    if owns_process := stdout is sys.__stdout__:
        sys.stdout = sys.stderr  # This is never undone, since Ray prints from threads until the process ends.
    watching: Any = stoppable() if owns_process else contextlib.nullcontext([])
    with watching as signals:
        try:
            with contextlib.redirect_stdout(sys.stderr):  # Libraries print, and stdout is for the summary.
                summary = work()
            report(summary)
        except BaseException as error:
            if signals:  # A library may have turned the interrupt into any other error.
                raise typer.Exit(128 + signals[0]) from None
            if not isinstance(error, ACTIONABLE) or isinstance(error, BrokenPipeError):
                raise
            if isinstance(error, PartlyFailedError) and error.summary:
                report(error.summary)
            typer.echo(f"error: {described(error)}", err=True)
            raise typer.Exit(getattr(error, "exit_code", 1)) from None


def show_summary(summary: Summary) -> None:
    """Prints the summary of any job, or of a chain of jobs."""
    if "mlr" in summary:
        show_evaluation(summary)
    elif "most_frequent" in summary:
        show_rows(summary["most_frequent"], ["group", "pictures", "faces", "suggested_name", "path"])
        show_values({name: value for name, value in summary.items() if name != "most_frequent"})
    elif all(re.fullmatch(r"\d+ \w+", key) for key in summary):
        for step, step_summary in summary.items():
            print(f"\n[{step}]")
            show_summary(step_summary)
    else:
        show_values(summary)


def show_values(summary: Summary) -> None:
    lines = list(_lines(summary, ""))
    width = max(len(name) for name, _ in lines)
    for name, text in lines:
        print(_plain(f"{name:<{width}}  {text}"))


def show_rows(rows: list[Summary], columns: list[str]) -> None:
    cells = [columns, *(["-" if row[name] is None else str(row[name]) for name in columns] for row in rows)]
    widths = [min(40, max(map(len, column))) for column in zip(*cells, strict=True)]
    for line in cells if rows else ():
        print(_plain("  ".join(map(str.ljust, line, widths, strict=False)).rstrip()))


def show_markdown(header: list[str], rows: list[list[str]]) -> None:
    """Prints a table that can be pasted into the manual."""
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def _plain(text: str) -> str:
    """Replaces control characters, so that a name or a path cannot steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", "?", text)


def _lines(values: Summary, prefix: str) -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        name = prefix + (key if "/" in key else key.replace("_", " "))
        if isinstance(value, dict):
            yield from _lines(value, f"{name}: ")
        elif isinstance(value, list):
            yield from ((name, str(item)) for item in value)
        elif isinstance(value, float):
            yield name, f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        elif isinstance(value, bool):
            yield name, "yes" if value else "no"
        elif value is not None:
            yield name, f"{value:,}" if type(value) is int else str(value)


def show_evaluation(summary: Summary) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    figures = ("Photos", "Top-1", "Coverage\nat 99%", "Coverage\nat 99.9%")
    table = Table("Classifier", "People", *(Column(title, justify="right") for title in figures))
    for classifier, title in (("mlr", "MLR"), ("ntuple", "n-tuple"), ("knn", "KNN")):
        for group in ("base", "low_shot"):
            photos, *shares = summary[classifier][group].values()
            table.add_row(title, group.replace("_", "-"), f"{photos:,}", *map(_percent, shares))
    Console().print(table)
    naming = summary["naming"]
    typer.echo(
        f"Of {summary['known']:,} photos of known people and {summary['strangers']:,} of strangers, "
        f"{naming['named']:,} were named: precision {_percent(naming['precision'])}, "
        f"recall {_percent(naming['recall'])}. Another {naming['review']:,} fell in the review band.\n"
        f"Best recall at 99% precision, in hindsight: MLR {_percent(summary['mlr']['recall_at_99'])}, "
        f"n-tuple {_percent(summary['ntuple']['recall_at_99'])}, "
        f"KNN {_percent(summary['knn']['recall_at_99'])}."
    )
    if "report" in summary:
        typer.echo(f"Report: {summary['report']}")


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
