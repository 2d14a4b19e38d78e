import pytest

from tests.support.commands import oneshot


def test_bench_head_prints_both_sides_and_their_ratio():
    summary = oneshot("bench", "head", "--classes", 20_000, "--batch", 128, "--dims", 64, "--steps", 1)
    assert summary["ratio"] == pytest.approx(summary["baseline"] / summary["ours"], rel=0.05, abs=0.01)
    assert summary["ours_gib"] > 0 and summary["baseline_gib"] > 0
