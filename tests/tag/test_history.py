import os

import pytest

from tests.tag.history import DECK, History

# To look further, or to repeat a failure, give other seeds: ONESHOT_HISTORY_SEEDS="17 18".
LONG_SEEDS = [int(seed) for seed in os.environ.get("ONESHOT_HISTORY_SEEDS", "1 2 3").split()]


@pytest.fixture
def history(model, gallery, tmp_path):
    """Starts a history from a seed."""
    training = [tmp_path / "shards", *gallery.training[1:]]
    return lambda seed: History(seed, model, training, tmp_path)


def test_a_short_history(history):
    history(0).run(len(DECK))


@pytest.mark.acceptance
@pytest.mark.parametrize("seed", LONG_SEEDS)
def test_a_long_history(seed, history):
    history(seed).run(4 * len(DECK))
