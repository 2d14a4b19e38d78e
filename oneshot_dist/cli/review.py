"""The `oneshot review` commands, with which a person checks doubtful faces and audits the gallery."""

from typing import Annotated

import typer

from oneshot_dist.cli.arguments import AsJson, ModelPath, ResultsPath, group, location, out_option
from oneshot_dist.cli.output import Summary, answer, show_rows

app = group("Have a person look at doubtful faces, and audit the gallery.")


@app.command()
def page(
    model: ModelPath,
    results: ResultsPath,
    out: Annotated[str, out_option("the HTML page goes")],
    limit: Annotated[int, typer.Option(min=1, max=5000, help="Faces on the page.")] = 200,
    named: Annotated[bool, typer.Option("--named", help="Include named faces, to check them.")] = False,
    as_json: AsJson = False,
) -> None:
    """Write the faces in the review band as a page, each beside its candidate."""

    def work() -> Summary:
        from oneshot_dist.commands.people.review import write_page
        from oneshot_dist.formats.model.version import Model
        from oneshot_dist.formats.results.snapshot import Results

        return write_page(
            Model.open(location(model)), Results.open(location(results)), location(out), limit, named
        )

    answer(work, as_json)


@app.command("import")
def import_decisions(
    model: ModelPath,
    results: ResultsPath,
    decisions: Annotated[str, typer.Argument(metavar="DECISIONS.csv", help="What the page saved.")],
    as_json: AsJson = False,
) -> None:
    """Store a person's decisions. They outlive reruns and new models."""

    def work() -> Summary:
        from oneshot_dist.commands.people.review import import_decisions
        from oneshot_dist.formats.model.version import Model

        return import_decisions(Model.open(location(model)), location(results), location(decisions))

    answer(work, as_json)


@app.command()
def audit(
    model: ModelPath,
    shards: Annotated[
        str | None, typer.Argument(help="Default: those that the model was trained on.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List likely wrong labels, and people who seem to be enrolled under two names."""

    def work() -> Summary:
        from oneshot_dist.commands.people.audit import audit
        from oneshot_dist.formats.model.version import Model

        return {"findings": audit(Model.open(location(model)), location(shards) if shards else None)}

    columns = ["finding", "person", "own_score", "other", "score", "path"]
    answer(work, as_json, lambda summary: show_rows(summary["findings"], columns))
