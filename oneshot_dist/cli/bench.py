"""`oneshot bench`. Each prints `ours`, `baseline` and `ratio`, which is above 1 when ours is faster."""

from importlib import import_module
from typing import Annotated, Any

import typer

from oneshot_dist.cli.output import AsJson, answer

app = typer.Typer(
    help="Time a part of the product beside a baseline.", no_args_is_help=True, rich_markup_mode=None
)

Count = Annotated[int, typer.Option(min=1)]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]


@app.command()
def head(
    classes: Count = 200_000,
    batch: Count = 1024,
    dims: Count = 512,
    steps: Annotated[int | None, typer.Option(min=1, help="Default: 3 on a CPU, 20 on a GPU.")] = None,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """One training step of the softmax head, beside plain PyTorch."""
    _measure("head", as_json, classes=classes, batch=batch, dims=dims, steps=steps, device=device)


def _measure(name: str, as_json: bool, **settings: Any) -> None:
    answer(lambda: import_module(f"oneshot_dist.bench.{name}").compare(**settings), as_json)
