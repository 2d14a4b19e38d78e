"""The `oneshot` command. Everything heavy is imported late, so that help is instant."""

from typing import Annotated

import typer

from oneshot_dist.cli import bench, jobs, model, people, reproduce, review
from oneshot_dist.cli.arguments import (
    Address,
    AsJson,
    Detector,
    ModelPath,
    ResultsPath,
    ShardsPath,
    group,
    out_option,
)
from oneshot_dist.cli.launch import Launch, with_launch_options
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
@with_launch_options
def ingest(
    launch: Launch,
    source: Annotated[
        str,
        typer.Argument(
            help="A folder of folders by person, a path,person CSV, RecordIO, or WebDataset tars."
        ),
    ],
    out: Annotated[str, out_option("the shards go")],
    labels: Annotated[
        str | None, typer.Option(help="metadata: take names from the photos' face regions and PersonInImage.")
    ] = None,
    embedder: Annotated[
        str | None, typer.Option(help="What checks those names: sface (default), an ONNX file, or none.")
    ] = None,
    detector: Annotated[
        str | None, typer.Option(help="yunet (default), a YuNet file, or none for crops.")
    ] = None,
    face: Annotated[
        str | None, typer.Option(help="The labelled face: dominant (default) or central.")
    ] = None,
    size: Annotated[int | None, typer.Option(help="Side of the crops in pixels (default 112).")] = None,
) -> None:
    """Turn labelled photos into aligned WebDataset shards."""
    launch.from_flags(
        "ingest",
        source=source,
        out=out,
        labels=labels,
        embedder=embedder,
        detector=detector,
        face=face,
        size=size,
    )


@app.command()
@with_launch_options
def train(
    launch: Launch,
    shards: ShardsPath,
    out: Annotated[str, out_option("the model goes")],
    embedder: Annotated[
        str | None, typer.Option(help="sface, pixels or an ONNX file, instead of training one.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Default: one for each GPU, or one on the CPU.")] = None,
) -> None:
    """Train both classifiers, and set the threshold for naming."""
    launch.from_flags("train", shards=shards, out=out, embedder=embedder, workers=workers)


@app.command()
@with_launch_options
def evaluate(
    launch: Launch,
    model: ModelPath,
    shards: ShardsPath,
    report: Annotated[
        str | None, typer.Option(metavar="FILE.html", help="Also write a page of charts.")
    ] = None,
) -> None:
    """Measure a model on ingested test photos."""
    launch.from_flags("evaluate", model=model, shards=shards, report=report)


@app.command()
@with_launch_options
def calibrate(
    launch: Launch,
    model: ModelPath,
    shards: Annotated[str, typer.Argument(help="What ingest wrote, or results that hold review decisions.")],
    precision: Annotated[float | None, typer.Option(help="Default: the model's, usually 0.99.")] = None,
    strangers: Annotated[float | None, typer.Option(help="Their share of the archive's faces.")] = None,
) -> None:
    """Fit the threshold again on an ingested, labelled sample of your own photos."""
    launch.from_flags("calibrate", model=model, shards=shards, precision=precision, strangers=strangers)


@app.command()
@with_launch_options
def verify(
    launch: Launch,
    embedder: Annotated[str, typer.Argument(help="What train wrote, or sface, or an ONNX file.")],
    pairs: Annotated[str, typer.Argument(help="LFW's pairs.txt, or an InsightFace .bin file.")],
    photos: Annotated[str | None, typer.Option(help="Default: looked for beside pairs.txt.")] = None,
    detector: Detector = None,
) -> None:
    """Measure how well an embedder tells whether two faces are one person."""
    launch.from_flags("verify", embedder=embedder, pairs=pairs, photos=photos, detector=detector)


@app.command()
@with_launch_options
def tag(
    launch: Launch,
    model: ModelPath,
    corpus: Annotated[str, typer.Argument(help="A folder or URL, a manifest, or WebDataset tars.")],
    out: Annotated[str, out_option("the results go")],
    detector: Detector = None,
    limit: Annotated[int | None, typer.Option(help="Score at most this many files.")] = None,
    deadline: Annotated[
        str | None, typer.Option(help="Stop after such as 5h30m, or at such as 06:00.")
    ] = None,
    index: Annotated[
        bool | None,
        typer.Option(help="Keep a vector of every face, so that new people need no image. It stays as set."),
    ] = None,
) -> None:
    """Find and name the faces in a corpus. Files that are already done are left alone."""
    launch.from_flags(
        "tag",
        model=model,
        corpus=corpus,
        out=out,
        detector=detector,
        limit=limit,
        deadline=deadline,
        index=index,
    )


@app.command()
@with_launch_options
def export(
    launch: Launch,
    results: ResultsPath,
    out: Annotated[str, out_option("the file goes, or the folder for xmp and vtt")],
    form: Annotated[str | None, typer.Option("--format", help="csv, jsonl, xmp or vtt.")] = None,
    since: Annotated[int | None, typer.Option(metavar="RUN", help="Only what has changed after it.")] = None,
) -> None:
    """Write the tags as a table, as changes, or as sidecar files."""
    launch.from_flags("export", results=results, out=out, format=form, since=since)


@app.command()
@with_launch_options
def learn(launch: Launch, model: ModelPath, results: ResultsPath) -> None:
    """Give people more views, from the faces in the results that are confirmed or sure."""
    launch.from_flags("learn", model=model, results=results)


@app.command()
@with_launch_options
def discover(
    launch: Launch,
    results: ResultsPath,
    out: Annotated[str | None, typer.Option(metavar="FILE.csv", help="Write a row for each face.")] = None,
) -> None:
    """Group the unnamed faces of indexed results by person, the most frequent first."""
    launch.from_flags("discover", results=results, out=out)


@app.command()
@with_launch_options
def run(launch: Launch, file: Annotated[str, typer.Argument(metavar="JOB.yaml", help="A job spec.")]) -> None:
    """Run the job that a YAML file describes."""
    launch.from_file(file)


@app.command()
def doctor(
    paths: Annotated[
        list[str] | None, typer.Argument(help="Folders, S3 prefixes or models to check.")
    ] = None,
    address: Address = None,
    as_json: AsJson = False,
) -> None:
    """Check versions, the GPU, storage and model files; on a cluster, its nodes and a collective too."""
    Launch(address, as_json=as_json).from_flags("doctor", paths=paths)
