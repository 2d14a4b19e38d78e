import time
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from typer.testing import CliRunner

from oneshot_dist.cli.main import app
from oneshot_dist.nn.losses import Margin
from oneshot_dist.ntuple.classifier import TupleTable
from oneshot_dist.tools.bench import head, ntuple, suite
from oneshot_dist.tools.bench.partial_fc import PartialFc
from tests.support.commands import oneshot, refused
from tests.support.equations import paper_loss


@pytest.mark.parametrize(
    ("arguments", "is_a_time"),
    [
        ("head --classes 20000 --batch 128 --dims 64 --steps 1", True),
        (
            "train --architecture resnet18 --people 50 --batch 8 --size 32 --steps 4 --set network.width=4",
            False,
        ),
        ("ntuple --classes 300 --tuples 8 --dims 16", False),
        ("feed --images 8000 --size 16", False),
    ],
)
def test_each_benchmark_prints_both_sides_and_their_ratio(arguments, is_a_time):
    began = time.perf_counter()
    summary = oneshot("bench", *arguments.split(), "--device", "cpu")
    elapsed = time.perf_counter() - began
    # Each side did at least one step, or four images or queries, in the time that the command took.
    for figure in (summary["ours"], summary["baseline"]):
        assert figure > 0 and (figure / 1000 if is_a_time else 4 / figure) < elapsed
    ratio = summary["ours"] / summary["baseline"]
    assert summary["ratio"] == pytest.approx(1 / ratio if is_a_time else ratio, rel=0.05, abs=0.01)


def short_step(case, device):
    return lambda: time.sleep(0.05)


def long_step_in_256_mib(case, device):
    memory = torch.ones(2**26)
    return lambda: (time.sleep(0.4), memory)


def test_steps_of_known_cost_are_reported_on_the_right_side(monkeypatch):
    monkeypatch.setattr(head, "fused_step", short_step)
    monkeypatch.setattr(head, "dense_step", long_step_in_256_mib)
    summary = oneshot("bench", "head", "--steps", 3, "--device", "cpu")
    assert 50 <= summary["ours"] < 200 and 400 <= summary["baseline"] < 800 and summary["ratio"] > 2
    assert summary["ours_gib"] < 0.1 and summary["baseline_gib"] == pytest.approx(0.25, abs=0.1)


def test_a_slowed_kernel_shows_in_the_rate_and_a_wrong_one_gets_none(monkeypatch, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    best, sizes = TupleTable.best, {"classes": 20, "vectors": 2, "tuples": 8, "dims": 16, "device": "cpu"}
    monkeypatch.setattr(TupleTable, "best", lambda *arguments: (time.sleep(0.2), best(*arguments))[1])
    summary = ntuple.compare(**sizes)
    assert 256 / 0.8 < summary["ours"] <= 256 / 0.2 < summary["baseline"]  # it times 256 queries

    monkeypatch.setattr(TupleTable, "best", lambda *arguments: (None, best(*arguments)[1] + 1))
    with pytest.raises(AssertionError):
        ntuple.compare(**sizes)


def test_the_baseline_does_the_same_work():
    torch.manual_seed(0)
    weights, features, labels = (
        torch.randn(30, 8).requires_grad_(),
        torch.randn(9, 8).requires_grad_(),
        torch.randint(30, (9,)),
    )
    peer = PartialFc(weights.detach(), Margin(16, 0.5))
    found, expected = peer(features, labels), paper_loss(features, weights, labels, margin=(16, 0.5, 0))[0]
    assert_close(found, expected)
    assert_close(
        torch.autograd.grad(found, (features, peer.weights)),
        torch.autograd.grad(expected, (features, weights)),
    )


def test_the_suite_prints_a_table_and_keeps_it_when_one_fails(monkeypatch):
    small = "ntuple --classes 300 --tuples 8 --dims 16"
    monkeypatch.setitem(suite._SUITES, "cpu", ("ntuple --classes 0", "feed", small))
    result = CliRunner().invoke(app, ["bench", "all", "unused", "--only", "ntuple", "--device", "cpu"])
    assert result.exit_code == 1 and "these failed: ntuple --classes 0" in result.stderr
    assert [line.split(" | ")[0] for line in result.stdout.splitlines()[2:]] == [f"| `{small}`"]


def test_the_case_on_s3_needs_a_store():
    assert "needs --store" in refused("bench", "commands", "unused", "--case", "s3")
