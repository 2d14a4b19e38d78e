"""Progress bars. They are drawn on stderr so that stdout holds only the result."""

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from oneshot_dist.messages import console, notice

_LOG_SECONDS = 30


class Bars:
    """Shows a bar for each stage of a job. A log file gets a line now and then instead."""

    def __init__(self) -> None:
        self._progress = Progress(
            TextColumn("{task.description:<22}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True),
            redirect_stdout=False,
        )
        self._logged = time.monotonic()

    def __enter__(self) -> Bars:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._progress.stop()

    def show(self, stage: str, done: int, total: int, note: str = "") -> None:
        task = next((task.id for task in self._progress.tasks if task.description == stage), None)
        if task is None:
            task = self._progress.add_task(stage, note=note)
        self._progress.update(task, completed=done, total=total, note=note)
        if not console.is_terminal and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            notice(f"{stage}: {done}/{total} {note}")
