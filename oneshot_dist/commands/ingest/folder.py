"""Manages the SHARDS folder during an ingest. Each task leaves a record, so a rerun does only the rest."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from oneshot_dist.errors import BadSourceError, OneShotError, OutageError
from oneshot_dist.execution.executor import Executor
from oneshot_dist.execution.progress import Bars
from oneshot_dist.execution.workers import Stage, split_rows
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.records import Record
from oneshot_dist.formats.shards.shard_set import MANIFEST, Shard

SHARD_PHOTOS = range(64, 4097)
SPILLS = "spills"
_PLAN = "plan.json"


class Plan(Record):
    """Records what the folder's shards are being made from. It is the first file to be written."""

    FORMAT = "oneshot-ingest-plan"

    fingerprint: str | None  # None once abandoned


class Written(Record):
    """Records the shards that one finished task wrote."""

    FORMAT = "oneshot-ingest-task"

    shards: list[Shard]


def task_record(root: Location, folder: str, number: int) -> Location:
    """Returns the place of the file that marks a task as finished."""
    return root / f"{folder}/{number:06d}.json"


class IngestFolder:
    def __init__(self, root: Location, fingerprint: str, is_small: bool) -> None:
        """Claims the folder, or checks that it was claimed for the same work."""
        self.root, self._is_small, plan = root, is_small, root / _PLAN
        is_in_use = root.is_file() or any(not child.name.startswith(".") for child in root.children())
        if not plan.is_file():
            if is_in_use:
                raise OneShotError(f"{root}: already holds other files; give --out a new or empty folder")
        elif Plan.load(plan).fingerprint is None:
            self._abandon()  # The last run's workers may have kept writing after it was abandoned.
            plan.delete()
        if not plan.is_file():
            with contextlib.suppress(FileExistsError):
                plan.create(Plan(fingerprint=fingerprint).to_bytes())
        if Plan.load(plan).fingerprint != fingerprint:
            raise OneShotError(
                f"{root}: holds shards of other photos or settings; delete it or change --out. "
                "To enrol a few more photos, `oneshot people add` needs no shards"
            )

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """Frees the folder if the source is bad, and ignores errors if another run has finished the work."""
        try:
            yield
        except BadSourceError:
            self._abandon()  # A corrected source has another fingerprint, so none of this can be reused.
            raise
        except OutageError:
            raise
        except OneShotError, OSError:
            # If there is a manifest, another run of this command finished first and removed the spills.
            if not (self.root / MANIFEST).is_file():
                raise

    def run_tasks[R: Record](
        self, title: str, worker: str, arguments: tuple[Any, ...], tasks: pa.Table, folder: str, kind: type[R]
    ) -> list[R]:
        """Runs the rows of `tasks` that have no record in `folder` yet, and returns all the records."""
        records = [task_record(self.root, folder, number) for number in range(len(tasks))]
        done = {file.url for file in (self.root / folder).files()}
        pending = tasks.append_column("number", pa.array(np.arange(len(tasks))))
        pending = pending.filter([record.url not in done for record in records])
        with Bars() as bars:
            finished = len(tasks) - len(pending)
            bars.show(title, finished, len(tasks))
            if len(pending):  # Otherwise there is no reason to start Ray.
                outputs = Executor.choose(self._is_small).map([Stage(worker, arguments)], split_rows(pending))
                with contextlib.closing(outputs):
                    for finished_tasks in filter(None, outputs):
                        finished += len(finished_tasks)
                        bars.show(title, finished, len(tasks))
        return map_threaded(kind.load, records)

    def write_shards(self, worker: str, arguments: tuple[Any, ...], tasks: pa.Table) -> list[Shard]:
        """Runs the tasks that write shards, and returns all their shards in order."""
        written = self.run_tasks("Writing shards", worker, arguments, tasks, "index", Written)
        return [shard for task in written for shard in task.shards]

    def _abandon(self) -> None:
        """Frees the folder, so that the command can be run again on corrected input."""
        (self.root / _PLAN).write(Plan(fingerprint=None).to_bytes())
        for file in self.root.children():
            if re.fullmatch(r"shard-[\d-]+\.tar", file.name):
                file.delete()
        for folder in ("index", SPILLS):
            (self.root / folder).delete_folder()
