"""The `oneshot model` commands, which list, compare, roll back and export a model's versions."""

from typing import Annotated

import typer

from oneshot_dist.cli.arguments import AsJson, Detector, ModelPath, group, location, out_option
from oneshot_dist.cli.output import Summary, answer, show_rows, show_values

app = group("List, compare, roll back and export a model's versions.")


@app.command("list")
def list_versions(model: ModelPath, as_json: AsJson = False) -> None:
    """Show each version, and what made it."""

    def work() -> Summary:
        from oneshot_dist.commands.people import versions

        return {"versions": versions.list_versions(location(model))}

    columns = ["version", "made", "people", "threshold", "embedder", "change"]
    answer(work, as_json, lambda summary: show_rows(summary["versions"], columns))


@app.command()
def diff(
    model: ModelPath,
    corpus: Annotated[str, typer.Argument(help="A folder or S3 prefix of photos.")],
    old: Annotated[int | None, typer.Option("--from", min=1, help="Default: the one before.")] = None,
    new: Annotated[int | None, typer.Option("--to", min=1, help="Default: the latest.")] = None,
    sample: Annotated[int, typer.Option(min=1, help="Photos to try.")] = 500,
    detector: Detector = None,
    as_json: AsJson = False,
) -> None:
    """Show the tags that differ between two versions, on a sample of a corpus."""

    def work() -> Summary:
        from oneshot_dist.commands.people.diff import diff

        return diff(location(model), location(corpus), old, new, sample, detector)

    def show(summary: Summary) -> None:
        show_values(summary | {"changes": len(summary["changes"])})
        show_rows(summary["changes"], ["before", "after", "left", "top", "path"])

    answer(work, as_json, show)


@app.command()
def rollback(
    model: ModelPath,
    version: Annotated[int | None, typer.Argument(min=1, help="Default: the one before the latest.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make an older version the latest again. Erased people stay erased."""

    def work() -> Summary:
        from oneshot_dist.commands.people import versions

        return versions.rollback(location(model), version)

    answer(work, as_json)


@app.command()
def export(
    model: ModelPath,
    out: Annotated[str, out_option("the ONNX file goes")],
    version: Annotated[int | None, typer.Option(min=1, help="Default: the latest.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write the embedder as ONNX in InsightFace's convention: RGB from -1 to 1."""

    def work() -> Summary:
        from oneshot_dist.formats.model.version import Model
        from oneshot_dist.recognize.onnx_export import export_embedder

        opened = Model.open(location(model), version)
        (file := location(out)).write(export_embedder(opened))
        return {"version": opened.version, "crop_size": opened.manifest.crop_size, "out": file.url}

    answer(work, as_json)
