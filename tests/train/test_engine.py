"""Tests that a backbone and sharded head under DeepSpeed match the paper's equations in float64."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from oneshot_dist.commands.train.phases.engine import Engine
from oneshot_dist.nn.flat import FlatBackbone
from oneshot_dist.nn.head import HeadSettings, ShardedHead
from oneshot_dist.nn.losses import Promotion
from tests.support.equations import paper_loss
from tests.support.ranks import on_ranks

CLASSES, BASE, CCS, UP, MOMENTUM, DECAY = 11, 8, 0.5, 0.3, 0.9, 0.01
RATES = [0.05, 0.1, 0.02]
STAGES = [0, 1, 2, 3]


def draw():
    """Returns a network, weights and batches. BatchNorm is left out, since it varies with the ranks."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(3, 5, 3), nn.GroupNorm(1, 5), nn.Tanh(), nn.Flatten(), nn.Linear(5 * 4 * 4, 7)
    )
    crops = torch.randint(256, (len(RATES), 12, 6, 6, 3), dtype=torch.uint8)
    return network, 0.5 * torch.randn(CLASSES, 7), crops, torch.randint(CLASSES, (len(RATES), 12))


def by_the_paper():
    network, weights, all_crops, all_labels = draw()
    network, weights, losses = network.double(), weights.double().requires_grad_(), []
    optimizer = torch.optim.SGD([*network.parameters(), weights], 0, MOMENTUM, weight_decay=DECAY)
    for rate, crops, labels in zip(RATES, all_crops, all_labels, strict=True):
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss, terms = paper_loss(network(crops.permute(0, 3, 1, 2).double()), weights, labels, CCS, UP, BASE)
        loss.backward()
        optimizer.step()
        losses.append(terms)
    return losses, network.state_dict(), weights.detach()


def through_deepspeed(ranks, stage, parts):
    """Trains as `by_the_paper` does, but takes the last step on a new engine restored from the first.

    With 3 parts of 4 samples, 3 ranks have unequal shares.
    """
    network, weights, all_crops, all_labels = draw()
    settings = HeadSettings(MOMENTUM, DECAY, CCS, priors=[Promotion(UP, BASE, CLASSES, ranks)])
    head = ShardedHead(weights[list(ranks.share(CLASSES))], CLASSES, ranks, settings)
    share = torch.arange(12).view(parts, -1)[:, list(ranks.share(12 // parts))].flatten()
    first, *steps, last = zip(all_crops[:, share], all_labels[:, share], RATES, strict=True)
    engine = Engine(FlatBackbone(network), head, stage, 12 // parts, parts)
    losses = [engine.step(*step) for step in (first, *steps)]

    saved = engine.network_state(), engine.momentum_state()
    network.load_state_dict(saved[0])
    engine = Engine(FlatBackbone(network), head, stage, 12 // parts, parts)
    engine.restore_momentum(saved[1], first[0])
    assert_close((engine.network_state(), engine.momentum_state()), saved, rtol=0, atol=0)
    return [*losses, engine.step(*last)], engine.network_state(), head.rows.weights


def every_stage(ranks):
    return [through_deepspeed(ranks, stage, parts) for stage in STAGES for parts in (1, 3)]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_every_zero_stage_gives_the_papers_losses_and_weights(size):
    losses, network, weights = by_the_paper()
    closely = {"rtol": 1e-4, "atol": 2e-6, "check_dtype": False}
    for by_rank in zip(*on_ranks(size, every_stage), strict=True):
        for rank_losses, rank_network, _ in by_rank:
            assert_close((rank_losses, rank_network), (losses, dict(network)), **closely)
        assert_close(torch.cat([rows for *_, rows in by_rank]), weights, **closely)
