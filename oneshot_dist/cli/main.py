"""The `oneshot` command. Everything heavy is imported late, so that help is instant."""

from typing import Annotated, Any

import typer

from oneshot_dist.cli import bench, jobs, model, people, reproduce, review
from oneshot_dist.cli.arguments import (
    Address,
    AsJson,
    Assignments,
    Detach,
    Detector,
    ModelPath,
    ResultsPath,
    ShardsPath,
    group,
    out_option,
)
from oneshot_dist.cli.launch import Launch
from oneshot_dist.cli.output import Summary, answer, show_evaluation, show_values

app = group("Learn to name people, some from a single photo, and tag archives with them.")
for commands in (people, model, review, jobs, reproduce, bench):
    app.add_typer(commands.app, name=commands.__name__.rpartition(".")[2])


@app.command()
def demo(
    out: Annotated[str, typer.Option(metavar="DIR", help="Where its files go.")] = "demo-output",
    as_json: AsJson = False,
) -> None:
    """Run every stage on drawn faces, with no download and no GPU."""

    def work() -> Summary:
        from oneshot_dist.tools.demo.tour import run_demo

        return run_demo(out)

    def show(summary: Summary) -> None:
        show_evaluation(summary["evaluate"])
        show_values({name: summary[name] for name in ("tags", "contact_sheet")})

    answer(work, as_json, show)


@app.command()
def ingest(
    source: Annotated[
        str,
        typer.Argument(
            help="A folder of folders by person, a path,person CSV, RecordIO, or WebDataset tars."
        ),
    ],
    out: Annotated[str, out_option("the shards go")],
    detector: Annotated[
        str | None, typer.Option(help="yunet (default), a YuNet file, or none for crops.")
    ] = None,
    face: Annotated[
        str | None, typer.Option(help="The labelled face: dominant (default) or central.")
    ] = None,
    size: Annotated[int | None, typer.Option(help="Side of the crops in pixels (default 112).")] = None,
    address: Address = None,
    detach: Detach = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Turn labelled photos into aligned WebDataset shards."""
    Launch(assignments, as_json, address, detach).flags(
        "ingest", source=source, out=out, detector=detector, face=face, size=size
    )


@app.command()
def train(
    shards: ShardsPath,
    out: Annotated[str, out_option("the model goes")],
    embedder: Annotated[
        str | None, typer.Option(help="sface, pixels or an ONNX file, instead of training one.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Default: one for each GPU, or one on the CPU.")] = None,
    address: Address = None,
    detach: Detach = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Train both classifiers, and set the threshold for naming."""
    Launch(assignments, as_json, address, detach).flags(
        "train", shards=shards, out=out, embedder=embedder, workers=workers
    )


@app.command()
def evaluate(
    model: ModelPath,
    shards: ShardsPath,
    report: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Also write a page of charts.")
    ] = None,
    address: Address = None,
    detach: Detach = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on ingested test photos."""
    Launch(assignments, as_json, address, detach).flags("evaluate", model=model, shards=shards, report=report)


@app.command()
def calibrate(
    model: ModelPath,
    shards: Annotated[str, typer.Argument(help="What ingest wrote, or results that hold review decisions.")],
    precision: Annotated[float | None, typer.Option(help="Default: the model's, usually 0.99.")] = None,
    strangers: Annotated[float | None, typer.Option(help="Their share of the archive's faces.")] = None,
    address: Address = None,
    detach: Detach = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Fit the threshold again on an ingested, labelled sample of your own photos."""
    Launch(assignments, as_json, address, detach).flags(
        "calibrate",
        model=model,
        shards=shards,
        precision=precision,
        strangers=strangers,
    )


@app.command()
def verify(
    embedder: Annotated[str, typer.Argument(help="What train wrote, or sface, or an ONNX file.")],
    pairs: Annotated[str, typer.Argument(help="LFW's pairs.txt, or an InsightFace .bin file.")],
    photos: Annotated[str | None, typer.Option(help="Default: looked for beside pairs.txt.")] = None,
    detector: Detector = None,
    address: Address = None,
    detach: Detach = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Measure how well an embedder tells whether two faces are one person."""
    Launch(assignments, as_json, address, detach).flags(
        "verify", embedder=embedder, pairs=pairs, photos=photos, detector=detector
    )


@app.command()
def tag(
    model: ModelPath,
    corpus: Annotated[str, typer.Argument(help="A folder or S3 prefix, a manifest, or WebDataset tars.")],
    out: Annotated[str, out_option("the results go")],
    detector: Detector = None,
    limit: Annotated[int | None, typer.Option(help="Score at most this many files.")] = None,
    deadline: Annotated[
        str | None, typer.Option(help="Stop after such as 5h30m, or at such as 06:00.")
    ] = None,
    address: Address = None,
    detach: Detach = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Find and name the faces in a corpus. Files that are already done are left alone."""
    flags: dict[str, Any] = {"detector": detector, "limit": limit, "deadline": deadline}
    Launch(assignments, as_json, address, detach).flags("tag", model=model, corpus=corpus, out=out, **flags)


@app.command()
def export(
    results: ResultsPath,
    out: Annotated[str, out_option("the file goes, or the folder for xmp and vtt")],
    form: Annotated[str | None, typer.Option("--format", help="csv, jsonl, xmp or vtt.")] = None,
    since: Annotated[int | None, typer.Option(metavar="RUN", help="Only what has changed after it.")] = None,
    address: Address = None,
    detach: Detach = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Write the tags as a table, as changes, or as sidecar files."""
    Launch(assignments, as_json, address, detach).flags(
        "export", results=results, out=out, format=form, since=since
    )


@app.command()
def run(
    file: Annotated[str, typer.Argument(metavar="JOB.yaml", help="A job spec.")],
    address: Address = None,
    detach: Detach = False,
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Run the job that a YAML file describes."""
    Launch(assignments, as_json, address, detach).file(file)


@app.command()
def doctor(
    paths: Annotated[
        list[str] | None, typer.Argument(help="Folders, S3 prefixes or models to check.")
    ] = None,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Check versions, the GPU, storage and model files; on a cluster, its nodes and a collective too."""
    Launch(None, as_json, address, False).flags("doctor", paths=paths)
