"""The `oneshot bench` commands.

Each prints `ours`, `baseline` and `ratio`, which is above 1 when ours is faster.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Annotated, Any

import typer

from oneshot_dist.cli.arguments import AsJson, Assignments, Count, group
from oneshot_dist.cli.output import Summary, answer, show_markdown

app = group("Time a part of the product beside a baseline.")

Portraits = Annotated[str, typer.Argument(help="A folder of photos for each person, to make inputs from.")]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]


@app.command()
def head(
    classes: Count = 200_000,
    batch: Count = 1024,
    dims: Count = 512,
    steps: Annotated[int | None, typer.Option(min=1, help="Default: 3 on a CPU, 20 on a GPU.")] = None,
    margin: Annotated[
        bool, typer.Option("--margin", help="With ArcFace's margin, beside Partial FC.")
    ] = False,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """One training step of the softmax head, beside plain PyTorch."""
    _measure(
        "head", as_json, classes=classes, batch=batch, dims=dims, margin=margin, steps=steps, device=device
    )


@app.command()
def train(
    architecture: str = "resnet34",
    people: Count = 21_000,
    batch: Count = 512,
    size: Count = 112,
    steps: Count = 600,
    device: Device = "auto",
    assignments: Assignments = None,
    as_json: AsJson = False,
) -> None:
    """Phase one of train, reading shards, beside a tuned Partial FC trainer. The defaults need a GPU."""
    sizes = {"people": people, "batch": batch, "size": size, "steps": steps}
    _measure(
        "train", as_json, architecture=architecture, device=device, assignments=assignments or [], **sizes
    )


@app.command()
def feed(
    images: Annotated[int | None, typer.Option(min=1, help="Default: 32,768 a core.")] = None,
    batch: Count = 512,
    size: Count = 112,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Shards to decoded batches on the device, beside Ray Data's read_webdataset."""
    _measure("feed", as_json, images=images, batch=batch, size=size, device=device)


@app.command()
def ntuple(
    classes: Count = 21_000,
    vectors: Count = 5,
    tuples: Count = 128,
    dims: Count = 512,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """The continuous n-tuple classifier's best match, beside NumPy."""
    _measure("ntuple", as_json, classes=classes, vectors=vectors, tuples=tuples, dims=dims, device=device)


@app.command()
def tag(
    portraits: Portraits,
    photos: Count = 5000,
    sizes: Annotated[str, typer.Option(help="Photos take these in turn.")] = "1024x768",
    people: Count = 21_000,
    detector: str = "yunet",
    embedder: Annotated[str, typer.Option(help="As for train, or iresnet34 with random weights.")] = "sface",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """The whole tag command on JPEGs with two faces each, beside a loop over OpenCV on every core."""
    models = {"people": people, "detector": detector, "embedder": embedder}
    _measure("tag", as_json, portraits=portraits, photos=photos, sizes=sizes, device=device, **models)


@app.command("all")
def suite(
    portraits: Portraits,
    only: Annotated[list[str] | None, typer.Option(help="Such as head; repeatable.")] = None,
    detector: str = "yunet",
    embedder: str = "sface",
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Each of the benchmarks above that suits this machine, as one table."""
    inputs = {"portraits": portraits, "detector": detector, "embedder": embedder}
    _measure("suite", as_json, _show_suite, only=only or [], device=device, **inputs)


@app.command()
def commands(
    portraits: Portraits,
    case: Annotated[
        list[str] | None, typer.Option(help="tiny, usual, tenfold, s3, wide, deep or huge. Default: all.")
    ] = None,
    store: Annotated[str | None, typer.Option(metavar="URL", help="An S3 prefix for the case s3.")] = None,
    address: Annotated[str | None, typer.Option(metavar="URL", help="A cluster, to time `jobs` too.")] = None,
    detector: str = "yunet",
    embedder: str = "sface",
    as_json: AsJson = False,
) -> None:
    """Every command as a whole process, on inputs of several sizes and shapes, beside its floor."""
    inputs = {"portraits": portraits, "models": {"DETECTOR": detector, "EMBEDDER": embedder}}
    _measure("commands", as_json, _show_commands, cases=case or [], store=store, address=address, **inputs)


def _measure(
    name: str, as_json: bool, show: Callable[[Summary], None] | None = None, /, **settings: Any
) -> None:
    answer(lambda: import_module(f"oneshot_dist.tools.bench.{name}").compare(**settings), as_json, show)


def _show_suite(summary: Summary) -> None:
    def cell(figures: Summary, side: str) -> str:
        memory = f", {figures[f'{side}_gib']} GiB" if figures.get(f"{side}_gib") else ""
        return f"{figures[side]:,}{memory}" if figures[side] else "-"

    rows = [
        [f"`{command}`", figures["unit"], *(cell(figures, side) for side in ("ours", "baseline", "ratio"))]
        for command, figures in summary["benchmarks"].items()
    ]
    show_markdown([summary["device"], "Unit", "Ours", "Baseline", "Ratio"], rows)


def _show_commands(summary: Summary) -> None:
    def cell(figures: Summary | None) -> str:
        return "{seconds:.1f} ({floor_seconds:.1f}), {gib:.1f}".format(**figures) if figures else ""

    rows = [
        [title, *(cell(by_case.get(case)) for case in summary["cases"]), by_case["floor"]]
        for title, by_case in summary["commands"].items()
    ]
    show_markdown(["Seconds (floor), GiB", *summary["cases"], "The floor is"], rows)
