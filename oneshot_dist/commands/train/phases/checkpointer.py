"""Saves and restores a phase. Training pauses only to copy its state; a thread does the writing."""

import secrets
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import psutil
import safetensors.torch
import torch
from torch import Tensor

from oneshot_dist.commands.train.distributed.context import Context
from oneshot_dist.commands.train.plan import Saved
from oneshot_dist.errors import DivergedError, OneShotError
from oneshot_dist.formats.checkpoints import Checkpoint, CheckpointPart, Checkpoints, HeadRows
from oneshot_dist.formats.model.classes import CHUNK_ROWS
from oneshot_dist.formats.records import StoredFile
from oneshot_dist.nn.head import ShardedHead
from oneshot_dist.spec.train import CheckpointSpec

_STEPS_BETWEEN_CLOCK_CHECKS = 50  # Agreeing on the time makes every rank wait, so it is done seldom.
_PART_TIMEOUT_SECONDS = 3600

Tensors = dict[str, Tensor]


class BackboneState(NamedTuple):
    """What a checkpoint holds besides the head, in a phase that trains the backbone."""

    network: Tensors
    momentum: Tensors
    unread: list[range]  # sample ranges of the stream


class Checkpointer:
    """Saves and restores one phase's checkpoints. Every rank must call each method together."""

    def __init__(self, store: Checkpoints, settings: CheckpointSpec, context: Context) -> None:
        self._store, self._settings, self._context = store, settings, context
        self._number, self.restored = store.latest()
        self._saved_at = time.monotonic()
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    @property
    def first_step(self) -> int:
        return self.restored.step if self.restored else 0

    def restore_backbone(self) -> BackboneState | None:
        saved = self.restored
        if not (saved and saved.network and saved.momentum):
            return None
        unread = [range(*ends) for ends in saved.unread]
        return BackboneState(self._read(saved.network), self._read(saved.momentum), unread)

    def restore_head(self, head: ShardedHead) -> None:
        """Loads this rank's rows from the checkpoint, if any, reading only the files that hold them."""
        share = head.share
        for stored in self.restored.head if self.restored else ():
            start, stop = max(stored.first, share.start), min(stored.first + stored.rows, share.stop)
            if start < stop:
                tensors, wanted = self._read(stored.file), slice(start - stored.first, stop - stored.first)
                for name, rows in [*head.state().items(), ("weights", head.rows.operands)]:
                    rows[start - share.start : stop - share.start] = tensors[name][wanted]

    def after_step(
        self, done: int, head: ShardedHead, backbone: Callable[[], BackboneState] | None = None
    ) -> None:
        """Starts writing a checkpoint if one is due after `done` steps. Only then is `backbone` called."""
        if self._writing and self._writing.done():
            self._wait()
        if not self._is_due(done):
            return
        self._wait()
        rows = head.state()
        needed = sum(tensor.nbytes for tensor in rows.values()) * self._context.local_workers
        if can_copy := psutil.virtual_memory().available > 1.5 * needed:
            rows = {name: tensor.to("cpu", copy=True) for name, tensor in rows.items()}
        token = torch.tensor([secrets.randbits(62)], device=self._context.device)
        folder = f"{done}-{int(self._context.ranks.gather(token)[0]):x}"
        self._number, self._saved_at = self._number + 1, time.monotonic()
        state = backbone() if backbone else None
        self._writing = self._thread.submit(self._write, folder, done, head.share.start, rows, state)
        if not can_copy:  # The thread is reading the live rows, so training must wait.
            self._wait()

    def close(self) -> None:
        self._wait()
        self._thread.shutdown()

    def _is_due(self, done: int) -> bool:
        if self._settings.steps:
            return done % self._settings.steps == 0
        if done % _STEPS_BETWEEN_CLOCK_CHECKS:
            return False
        is_overdue = time.monotonic() - self._saved_at > 60 * self._settings.minutes
        if self._context.ranks.size == 1:
            return is_overdue
        return bool(self._context.ranks.sum(torch.tensor([int(is_overdue)], device=self._context.device)))

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _write(
        self, folder: str, step: int, first: int, rows: Tensors, backbone: BackboneState | None
    ) -> None:
        """Writes this rank's rows. Rank 0 also writes the backbone, waits for the others, and commits."""
        ranks, path, head = self._context.ranks, f"states/{folder}", []
        for start in range(0, len(rows["weights"]), CHUNK_ROWS):
            chunk = {name: tensor[start : start + CHUNK_ROWS].cpu() for name, tensor in rows.items()}
            file = self._save(f"{path}/head-{first + start:09d}", chunk, step)
            head.append(HeadRows(file=file, first=first + start, rows=len(chunk["weights"])))
        (self._store.root / f"{path}/part-{ranks.rank}.json").write(CheckpointPart(head=head).to_bytes())
        if ranks.rank:
            return
        checkpoint = Checkpoint(
            identity=self._store.identity,
            step=step,
            unread=[(unread.start, unread.stop) for unread in backbone.unread] if backbone else [],
            network=self._save(f"{path}/network", backbone.network, step) if backbone else None,
            momentum=self._save(f"{path}/momentum", backbone.momentum, step) if backbone else None,
            head=[stored for rank in range(ranks.size) for stored in self._wait_for_part(path, rank).head],
        )
        self._store.commit(self._number, checkpoint, folder)
        self._context.report(Saved(step))

    def _wait_for_part(self, path: str, rank: int) -> CheckpointPart:
        # The ranks meet through storage, since a collective on this thread would interleave with training's.
        file = self._store.root / f"{path}/part-{rank}.json"
        deadline = time.monotonic() + _PART_TIMEOUT_SECONDS
        while not file.is_file():
            if not (file.parent / "part-0.json").is_file():  # This rank has just written that file.
                raise OneShotError(f"{self._store.root}: another training is writing here; this one stops")
            if time.monotonic() > deadline:
                raise OneShotError(f"{file}: never appeared; do all the workers see the same storage?")
            time.sleep(0.1)
        return CheckpointPart.load(file)

    def _save(self, path: str, tensors: Tensors, step: int) -> StoredFile:
        require_finite(tensors, f"step {step}")
        return StoredFile.write(self._store.root, f"{path}.safetensors", safetensors.torch.save(tensors))

    def _read(self, file: StoredFile) -> Tensors:
        return safetensors.torch.load(file.read(self._store.root))


def require_finite(tensors: Tensors, when: str) -> None:
    """Raises if any weight is not finite.

    A step's loss is computed before its update, so the weights can break while the loss is still finite.
    """
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise DivergedError(f"the weights were not finite at {when}; lower the learning_rate")
