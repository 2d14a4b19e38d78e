"""Phase one as it runs in a Ray worker, with the state before each step written down, and a death on cue."""

import os
import signal
import time
from pathlib import Path

import torch

from oneshot_dist.commands.train.phases import fit
from oneshot_dist.commands.train.phases.phase_one import learn_features
from tests.support.servers import eventually

DEATH_STEP = 5


def learn(plan, context):
    notes, ranks = Path(plan.root.url), context.ranks
    life = ranks.gather_lists([time.time_ns()])[0]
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
            "head": [ranks.gather_uneven(each) for each in engine.head.rows],
        }
        seen = ranks.gather_lists(keys)
        if ranks.rank == 0:
            torch.save((state, seen), notes / f"{life}-{number:03d}.pt")
        if number == DEATH_STEP and ranks.rank == 1 and (notes / "die").exists():
            eventually(lambda: plan.checkpoints["phase_one"].latest()[1])
            (notes / "die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        number += 1
        return step(engine, crops, labels, rate, *rest)

    fit.read_batches, fit.Engine.step = watched_batches, watched_step
    return learn_features(plan, context)


def lives(folder):
    """For each start of the workers, {step: (state, keys)}."""
    found = {}
    for file in sorted(folder.glob("*.pt")):
        life, step = file.stem.split("-")
        found.setdefault(life, {})[int(step)] = torch.load(file)
    return list(found.values())
