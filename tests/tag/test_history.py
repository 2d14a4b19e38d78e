import os
import pickle

import pytest

from oneshot_dist.execution.executor import Executor
from oneshot_dist.execution.workers import WorkerResources
from tests.tag.history import DECK, History

# To look further, or to repeat a failure, give other seeds: ONESHOT_HISTORY_SEEDS="17 18".
LONG_SEEDS = [int(seed) for seed in os.environ.get("ONESHOT_HISTORY_SEEDS", "1 2 3 4 5 6").split()]


@pytest.fixture
def history(model, gallery, tmp_path, monkeypatch):
    """Starts a history from a seed. Its workers run in this process, which has already imported torch."""

    def map_here(_executor, stages, blocks, *, finish=None, **_replicas):
        # Workers get copies, so nothing that they change in memory may reach the driver.
        stages, finish = pickle.loads(pickle.dumps((stages, finish)))
        resources = WorkerResources("cpu", 1)
        workers = [stage.build(resources) for stage in stages]
        finisher = finish and finish.build(resources)
        for block in blocks:
            table = block
            for worker in workers:
                table = worker(table)
            yield finisher(block, [table], []) if finisher else table

    monkeypatch.setattr(Executor, "map", map_here)
    training = [tmp_path / "shards", *gallery.training[1:]]
    return lambda seed: History(seed, model, training, tmp_path)


def test_a_short_history(history):
    history(0).run(len(DECK))


@pytest.mark.acceptance
@pytest.mark.parametrize("seed", LONG_SEEDS)
def test_a_long_history(seed, history):
    history(seed).run(4 * len(DECK))
