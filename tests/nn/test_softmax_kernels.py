"""Each kernel equals the plain version. Triton runs on a GPU if there is one, else in its interpreter."""

import os
import subprocess
import sys

import pytest
import torch

from oneshot_dist.nn import softmax_chunked, softmax_plain
from oneshot_dist.nn.head import HeadSettings, ShardedHead
from oneshot_dist.nn.losses import Margin, Promotion
from oneshot_dist.nn.ranks import Ranks

GPU = torch.cuda.is_available()
SHAPES = [(1, 3, 8), (7, 1, 16), (300, 33, 24), (700, 130, 128), (513, 64, 200)]  # classes, batch, dims
MARGINS = [None, Margin(32, angular=0.5), Margin(32, additive=0.4)]


class MiddleShard(Ranks):
    """A head whose rows are the middle third of the classes, so that some targets lie elsewhere."""

    def share(self, count):
        return range(count // 3, 2 * count // 3)


def two_steps(kernel, shape, margin, device="cpu", dtype=torch.float32, **more):
    classes, batch, dims = shape
    generator, ranks = torch.Generator().manual_seed(1), MiddleShard()
    start = (torch.randn(classes, dims, generator=generator) / dims**0.5).to(device, dtype)
    settings = HeadSettings(
        0.9, 0.01, 0.3, margin, [Promotion(0.5, 3 * classes // 2, 3 * classes, ranks)], **more
    )
    head = ShardedHead(start.clone(), 3 * classes, ranks, settings, kernel)
    for _ in range(2):
        features = torch.randn(batch, dims, generator=generator).to(device)
        step = head.step(
            features, torch.randint(3 * classes, (batch,), generator=generator).to(device), 0.01, True
        )
    assert torch.equal(head.rows.operands, head.rows.weights.to(head.rows.operands.dtype))
    results = (
        step.losses["cross_entropy"],
        step.feature_gradient,
        head.rows.velocity,
        head.rows.weights - start,
    )
    return [result.cpu().double() for result in results]


def assert_as_accurate_as_plain(kernel, shape, margin, device):
    """It may err only about as much as ordinary PyTorch does at the same precision."""
    exact = two_steps(softmax_plain.softmax_step, shape, margin, dtype=torch.float64)
    plain, ours = (two_steps(step, shape, margin, device) for step in (softmax_plain.softmax_step, kernel))
    slack = 4e-3 if device == "cuda" else 1e-5
    for truth, ordinary, found in zip(exact, plain, ours, strict=True):
        assert (found - truth).norm() <= 2 * (ordinary - truth).norm() + slack * truth.norm() + 1e-7


@pytest.mark.parametrize("margin", MARGINS)
@pytest.mark.parametrize("shape", [*SHAPES, (900, 600, 16)])
def test_chunked_kernel(shape, margin, monkeypatch):
    monkeypatch.setattr(softmax_chunked, "_CHUNK_CLASSES", 128)
    assert_as_accurate_as_plain(softmax_chunked.softmax_step, shape, margin, "cpu")


@pytest.mark.parametrize("margin", MARGINS[:2])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the interpreter's NumPy, on log(0)
def test_triton_kernel(shape, margin, monkeypatch):
    kernels = pytest.importorskip("oneshot_dist.nn.softmax_triton")
    monkeypatch.setattr(kernels, "_CHUNK_LOGITS", 1)
    monkeypatch.setattr(kernels, "_REDUCE_CLASSES", 512)
    assert_as_accurate_as_plain(kernels.softmax_step, shape, margin, "cuda" if GPU else "cpu")


@pytest.mark.skipif(not GPU, reason="needs a GPU")
@pytest.mark.parametrize("margin", MARGINS[:2])
def test_triton_kernel_at_its_own_chunk_size(margin):
    assert_as_accurate_as_plain(None, (150_001, 1024, 512), margin, "cuda")


def test_no_tensor_holds_batch_by_classes_values():
    classes, batch = 20_000, 1024
    head = ShardedHead(torch.randn(classes, 8), classes, Ranks(), HeadSettings())
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        head.step(torch.randn(batch, 8), torch.randint(classes, (batch,)), 0.1, True)
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) <= batch * classes * 4 / 4


@pytest.mark.parametrize("kernel", ["chunked", "triton"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_bf16_momentum_stays_close_to_fp32(kernel):
    step = pytest.importorskip(f"oneshot_dist.nn.softmax_{kernel}").softmax_step
    device = "cuda" if GPU and kernel == "triton" else "cpu"
    exact = two_steps(softmax_plain.softmax_step, SHAPES[2], None, dtype=torch.float64)
    for truth, found in zip(exact, two_steps(step, SHAPES[2], None, device, bf16_momentum=True), strict=True):
        assert (found - truth).norm() < 0.02 * truth.norm()


@pytest.mark.parametrize(("capability", "shared_memory"), [(80, 163 << 10), (90, 227 << 10)])
def test_every_triton_kernel_builds_for_an_a100_and_an_h100(capability, shared_memory):
    pytest.importorskip("triton")
    command = [sys.executable, "-m", "tests.support.compile_kernels", str(capability)]
    built = [
        line.split()
        for line in subprocess.check_output(
            command, env=os.environ | {"TRITON_INTERPRET": "0"}, text=True
        ).splitlines()
    ]
    assert {name for name, *_ in built} == {
        f"_{name}kernel" for name in ("reduce_", "second_pass_", "", "warp_", "stem_", "separable_")
    }
    assert all(int(shared) <= shared_memory and int(size) > 0 for _, shared, size in built)
