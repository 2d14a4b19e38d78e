"""Runs phase one in a Ray worker, saving the state before each step and killing a worker on request."""

import os
import signal
import time
from pathlib import Path

import torch

from oneshot_dist.commands.train.phases import fit
from oneshot_dist.commands.train.phases.phase_one import learn_features
from tests.support.servers import eventually

KILL_STEP = 5


def learn(plan, context):
    folder, ranks = Path(plan.root.url), context.ranks
    attempt = ranks.gather_lists([time.time_ns()])[0]
    read_batches, step, keys = fit.read_batches, fit.Engine.step, []
    number = fit.Checkpointer(plan.checkpoints["phase_one"], plan.spec.checkpoint, context).first_step

    def watched_batches(*arguments):
        for batch in read_batches(*arguments):
            keys[:] = batch.keys.tolist()
            yield batch

    def watched_step(engine, crops, labels, rate, *rest):
        nonlocal number
        state = {
            "rate": rate,
            "network": engine.network_state(),
            "momentum": engine.momentum_state() if number else {},
            "head": [ranks.gather_uneven(tensor) for tensor in engine.head.rows],
        }
        seen = ranks.gather_lists(keys)
        if ranks.rank == 0:
            torch.save((state, seen), folder / f"{attempt}-{number:03d}.pt")
        if number == KILL_STEP and ranks.rank == 1 and (folder / "die").exists():
            eventually(lambda: plan.checkpoints["phase_one"].latest()[1])
            (folder / "die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        number += 1
        return step(engine, crops, labels, rate, *rest)

    fit.read_batches, fit.Engine.step = watched_batches, watched_step
    return learn_features(plan, context)


def read_attempts(folder):
    """Returns a dict of {step: (state, keys)} for each time that the workers were started."""
    found = {}
    for file in sorted(folder.glob("*.pt")):
        attempt, step = file.stem.split("-")
        found.setdefault(attempt, {})[int(step)] = torch.load(file)
    return list(found.values())
