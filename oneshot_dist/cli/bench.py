"""The `oneshot bench` commands.

Each prints `ours`, `baseline` and `ratio`, which is above 1 when ours is faster.
"""

from typing import Annotated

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

    def work() -> Summary:
        from oneshot_dist.tools.bench.head import compare

        return compare(steps, device, classes=classes, batch=batch, dims=dims, margin=margin)

    answer(work, as_json)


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

    def work() -> Summary:
        from oneshot_dist.tools.bench.train import compare

        return compare(architecture, people, batch, size, steps, device, assignments or [])

    answer(work, as_json)


@app.command()
def feed(
    images: Annotated[int | None, typer.Option(min=1, help="Default: 32,768 a core.")] = None,
    batch: Count = 512,
    size: Count = 112,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Shards to decoded batches on the device, beside Ray Data's read_webdataset."""

    def work() -> Summary:
        from oneshot_dist.tools.bench.feed import compare

        return compare(images, batch, size, device)

    answer(work, as_json)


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

    def work() -> Summary:
        from oneshot_dist.tools.bench.ntuple import compare

        return compare(classes, vectors, tuples, dims, device)

    answer(work, as_json)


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

    def work() -> Summary:
        from oneshot_dist.tools.bench.tag import compare

        return compare(portraits, photos, sizes, people, detector, embedder, device)

    answer(work, as_json)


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

    def work() -> Summary:
        from oneshot_dist.tools.bench.suite import compare

        return compare(portraits, detector, embedder, only or [], device)

    answer(work, as_json, _show_suite)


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

    def work() -> Summary:
        from oneshot_dist.tools.bench.commands import compare

        return compare(portraits, case or [], store, address, {"DETECTOR": detector, "EMBEDDER": embedder})

    answer(work, as_json, _show_commands)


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
