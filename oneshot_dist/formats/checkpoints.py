"""Checkpoints of an unfinished training, inside its MODEL folder. Any number of workers can read one."""

from typing import Any

from pydantic import BaseModel

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.commit_log import CommitLog
from oneshot_dist.formats.records import Record, StoredFile

PHASES = "phase_one", "phase_two"


class HeadRows(BaseModel):
    """A safetensors file of `weights`, `velocity` and any `centres`, for the classes from `first` on."""

    file: StoredFile
    first: int
    rows: int


class CheckpointPart(Record):
    """The rows of the head that one worker wrote for a checkpoint."""

    FORMAT = "oneshot-checkpoint-part"

    head: list[HeadRows]


class Checkpoint(Record):
    FORMAT = "oneshot-checkpoint"

    identity: dict[str, Any]  # the people, photos and settings that it belongs to
    step: int
    unread: list[tuple[int, int]]  # ranges of the sample stream that are still to come
    head: list[HeadRows]
    network: StoredFile | None
    momentum: StoredFile | None


class Checkpoints:
    """The checkpoints of one phase. Only committed ones count, so a half-written one is never loaded."""

    def __init__(self, model: Location, phase: str, identity: dict[str, Any]) -> None:
        self.root, self.identity = model / "checkpoints" / phase, identity
        self._log = CommitLog(self.root, Checkpoint)

    def latest(self) -> tuple[int, Checkpoint | None]:
        """Returns the latest checkpoint and its number, and refuses one that another training wrote."""
        number, checkpoint = self._log.latest()
        if checkpoint and checkpoint.identity != self.identity:
            changed = ", ".join(
                name for name, value in self.identity.items() if checkpoint.identity.get(name) != value
            )
            raise OneShotError(
                f"{self.root}: holds an unfinished training, at step {checkpoint.step}, that differs in: "
                f"{changed}. Run that one again to finish it, or add --set checkpoint.discard=true"
            )
        return number, checkpoint

    def commit(self, number: int, checkpoint: Checkpoint, folder: str) -> None:
        """Commits the checkpoint in `states/FOLDER`, and removes older and half-written ones."""
        # These are listed first, since a worker may begin the next checkpoint once this one is committed.
        others = [state for state in (self.root / "states").children() if state.name != folder]
        try:
            self._log.commit(number, checkpoint)
        except FileExistsError:
            raise OneShotError(f"{self.root}: another training is writing here; this one stops") from None
        for other in others:
            other.delete_folder()

    def clear(self) -> None:
        (self.root / "commits").delete_folder()  # These go first, so that none outlives its files.
        self.root.delete_folder()


def has_checkpoints(model: Location) -> bool:
    return any(Checkpoints(model, phase, {}).root.is_folder() for phase in PHASES)


def clear_checkpoints(model: Location) -> None:
    for phase in PHASES:
        Checkpoints(model, phase, {}).clear()
