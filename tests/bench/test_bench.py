import pytest
import torch
from torch.testing import assert_close
from typer.testing import CliRunner

from oneshot_dist.cli.main import app
from oneshot_dist.nn.losses import Margin
from oneshot_dist.tools.bench import suite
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
    summary = oneshot("bench", *arguments.split(), "--device", "cpu")
    ratio = summary["ours"] / summary["baseline"]
    assert summary["ratio"] == pytest.approx(1 / ratio if is_a_time else ratio, rel=0.05, abs=0.01)


def test_the_baseline_does_the_same_work():
    torch.manual_seed(0)
    weights, features, labels = (
        torch.randn(30, 8).requires_grad_(),
        torch.randn(9, 8).requires_grad_(),
        torch.randint(30, (9,)),
    )
    head = PartialFc(weights.detach(), Margin(16, 0.5))
    found, expected = head(features, labels), paper_loss(features, weights, labels, margin=(16, 0.5, 0))[0]
    assert_close(found, expected)
    assert_close(
        torch.autograd.grad(found, (features, head.weights)),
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
