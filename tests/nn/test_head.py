"""The sharded head equals the paper's equations in one float64 process."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from oneshot_dist.nn import softmax_chunked
from oneshot_dist.nn.baseline_losses import Sphere
from oneshot_dist.nn.head import HeadSettings, ShardedHead, Update
from oneshot_dist.nn.losses import EqualNorm, Margin, Promotion, ShrinkNorm
from oneshot_dist.nn.ranks import Ranks
from tests.support.equations import paper_loss
from tests.support.ranks import on_ranks

RATE, MOMENTUM, DECAY, STEPS = 0.05, 0.9, 0.01, 3
CASES = [
    {"classes": 11},
    {"classes": 11, "ccs": 0.7},
    {"classes": 11, "ccs": 0.1, "up": 0.5, "base": 8},
    {"classes": 13, "up": 1.0, "base": 2},
    {"classes": 2, "ccs": 0.3, "up": 0.1, "base": 1},  # with 3 ranks, one holds no class
    {"classes": 11, "margin": (16.0, 0.5, 0.0), "ccs": 0.2},
    {"classes": 11, "margin": (16.0, 0.0, 0.4)},
    {"classes": 11, "ccs": 0.1, "up": 0.5, "base": 8, "parts": 3},
    {"classes": 11, "margin": (16.0, 0.5, 0.0), "parts": 2},
    {"classes": 11, "shrink_norm": 0.03},
    {"classes": 2, "equal_norm": 0.2},
    {"classes": 5, "centre": 0.3, "ccs": 0.1, "parts": 2},
    {"classes": 11, "sgm": 0.2, "parts": 2},
    {"classes": 2, "sgm": 0.2, "centre": 0.1},
    {"classes": 11, "sphere": (4, 900), "ccs": 0.2},
]


def draw(classes, batch=12, dims=6, seed=0):
    generator = torch.Generator().manual_seed(seed)
    weights = 0.4 * torch.randn(classes, dims, dtype=torch.float64, generator=generator)
    features = torch.randn(STEPS, batch, dims, dtype=torch.float64, generator=generator)
    return weights, features, torch.randint(classes, (STEPS, batch), generator=generator)


def by_the_paper(inputs, classes, parts=1, **losses):
    weights, steps = inputs[0].clone().requires_grad_(), []
    optimizer = torch.optim.SGD([weights], RATE, MOMENTUM, weight_decay=DECAY)
    centres = torch.zeros_like(inputs[0])
    for features, labels in zip(*inputs[1:], strict=True):
        features = features.clone().requires_grad_()
        optimizer.zero_grad()
        loss, terms = paper_loss(features, weights, labels, centres=centres, **losses)
        loss.backward()
        optimizer.step()
        for label in labels.unique():
            members = features.detach()[labels == label]
            centres[label] -= 0.5 * (centres[label] - members).sum(0) / (1 + len(members))
        steps.append((terms, features.grad, weights.detach().clone()))
    return steps


def by_the_head(ranks, inputs, classes, ccs=0.0, up=0.0, base=None, margin=None, parts=1, **baselines):
    priors = [] if base is None else [Promotion(up, base, classes, ranks)]
    priors += [ShrinkNorm(baselines["shrink_norm"], ranks)] if "shrink_norm" in baselines else []
    priors += [EqualNorm(baselines["equal_norm"], classes, ranks)] if "equal_norm" in baselines else []
    multiple, step = baselines.get("sphere", (None, 0))
    margin = Sphere(multiple) if multiple else margin and Margin(*margin)
    settings = HeadSettings(
        MOMENTUM, DECAY, ccs, margin, priors, baselines.get("centre", 0), baselines.get("sgm", 0)
    )
    head, steps = ShardedHead(inputs[0][list(ranks.share(classes))], classes, ranks, settings), []
    for features, labels in zip(*inputs[1:], strict=True):
        update = Update(head, labels.view(parts, -1), RATE, step)
        gradient = torch.cat([update.add(part, wants_gradient=True) for part in features.chunk(parts)])
        steps.append((update.losses, ranks.sum_and_split(gradient), head.rows.weights.clone()))
    return steps


def every_case(ranks):
    softmax_chunked._CHUNK_CLASSES = 3
    return [by_the_head(ranks, draw(case["classes"]), **case) for case in CASES]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_uneven_shards_give_the_papers_loss_gradients_and_weights(size):
    for case, *by_rank in zip(CASES, *on_ranks(size, every_case), strict=True):
        for expected, *shards in zip(by_the_paper(draw(case["classes"]), **case), *by_rank, strict=True):
            losses, gradients, weights = zip(*shards, strict=True)
            for tensor in losses:
                assert_close(tensor, expected[0], rtol=1e-9, atol=1e-11)
            assert_close((torch.cat(gradients), torch.cat(weights)), expected[1:], rtol=1e-9, atol=1e-11)


@given(st.integers(2, 40), st.integers(1, 20), st.integers(2, 9), st.floats(0, 2), st.integers(0, 999))
def test_any_shape_follows_the_paper(classes, batch, dims, ccs, seed):
    inputs, case = (
        draw(classes, batch, dims, seed),
        {"classes": classes, "ccs": ccs, "up": 0.1, "base": 1 + seed % (classes - 1)},
    )
    assert_close(by_the_head(Ranks(), inputs, **case), by_the_paper(inputs, **case), rtol=1e-8, atol=1e-10)


def test_a_margin_past_a_half_turn_follows_the_plain_version():
    weights, features, labels = draw(5)
    inputs, case = (
        (weights, 0.05 * features - weights[labels], labels),
        {"classes": 5, "margin": (8.0, 0.5, 0.0)},
    )
    assert_close(by_the_head(Ranks(), inputs, **case), by_the_paper(inputs, **case))


def test_huge_logits_stay_finite():
    weights, features, labels = draw(9)
    head = ShardedHead(100 * weights.float(), 9, Ranks(), HeadSettings())
    step = head.step(100 * features[0].float(), labels[0], RATE, wants_gradient=True)
    expected = torch.nn.functional.cross_entropy(1e4 * features[0] @ weights.T, labels[0])
    assert float(step.losses["cross_entropy"]) == pytest.approx(float(expected), rel=1e-5)
    assert step.feature_gradient.isfinite().all()


def sampled_steps(ranks, margin):
    torch.manual_seed(ranks.rank)
    weights, all_features, all_labels = draw(200)
    settings = HeadSettings(MOMENTUM, DECAY, margin=margin and Margin(*margin), sample_rate=0.3)
    head, steps = ShardedHead(weights[list(ranks.share(200))], 200, ranks, settings), []
    for features, labels in zip(all_features, all_labels, strict=True):
        update = Update(head, labels.view(2, -1), RATE)
        gradient = ranks.sum(torch.cat([update.add(part, wants_gradient=True) for part in features.chunk(2)]))
        whole = (
            ranks.gather_uneven(tensor) for tensor in (update.sampled + head.share.start, head.rows.weights)
        )
        steps.append((*whole, gradient, update.losses))
    return steps


@pytest.mark.parametrize(
    ("size", "margin"), [(1, None), (1, (16.0, 0.5, 0.0)), (3, None), (2, (16.0, 0.0, 0.4))]
)
def test_a_sampled_step_is_the_plain_one_on_the_sampled_rows_and_leaves_the_rest(size, margin):
    weights, all_features, all_labels = draw(200)
    velocity, seen = torch.zeros_like(weights), set()
    steps = on_ranks(size, sampled_steps, margin)[0]
    for features, labels, (sampled, *found) in zip(all_features, all_labels, steps, strict=True):
        assert 60 <= len(sampled.unique()) == len(sampled) < 63 and torch.isin(labels, sampled).all()
        rows, features = weights[sampled].requires_grad_(), features.clone().requires_grad_()
        loss, terms = paper_loss(features, rows, torch.searchsorted(sampled, labels), margin=margin)
        loss.backward()
        velocity[sampled] = MOMENTUM * velocity[sampled] + rows.grad + DECAY * rows.detach()
        weights[sampled] -= RATE * velocity[sampled]
        assert_close(found, [weights, features.grad, terms], rtol=1e-9, atol=1e-11)
        seen.update(sampled.tolist())
    assert len(seen) > 110  # the negative classes are drawn afresh
