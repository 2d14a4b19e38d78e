"""Each kernel equals the plain version. Triton runs on a GPU if there is one, else in its interpreter."""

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


def two_steps(kernel, shape, margin, device="cpu", dtype=torch.float32):
    classes, batch, dims = shape
    generator, ranks = torch.Generator().manual_seed(1), MiddleShard()
    start = (torch.randn(classes, dims, generator=generator) / dims**0.5).to(device, dtype)
    settings = HeadSettings(0.9, 0.01, 0.3, margin, Promotion(0.5, 3 * classes // 2, 3 * classes, ranks))
    head = ShardedHead(start.clone(), 3 * classes, ranks, settings, kernel)
    head.rate.fill_(0.01)
    for _ in range(2):
        features = torch.randn(batch, dims, generator=generator).to(device)
        step = head.step(features, torch.randint(3 * classes, (batch,), generator=generator).to(device))
    assert torch.equal(head.rows.operands, head.rows.weights.to(head.rows.operands.dtype))
    results = (
        step.losses["cross_entropy"],
        step.feature_gradient,
        head.rows.velocity,
        head.rows.weights - start,
    )
    return [each.cpu().double() for each in results]


def assert_as_accurate_as_plain(kernel, shape, margin, device):
    """It may err only about as much as ordinary PyTorch does at the same precision."""
    exact = two_steps(softmax_plain.softmax_step, shape, margin, dtype=torch.float64)
    plain, ours = (two_steps(each, shape, margin, device) for each in (softmax_plain.softmax_step, kernel))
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
    monkeypatch.setattr(kernels, "CHUNK_LOGITS", 1)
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
        head.step(torch.randn(batch, 8), torch.randint(classes, (batch,)))
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) <= batch * classes * 4 / 4
