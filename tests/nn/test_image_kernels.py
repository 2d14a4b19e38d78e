"""The GPU's kernels for images, beside plain versions. Without a GPU they run in Triton's interpreter."""

import cv2
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from oneshot_dist.faces.detect.cpu.network import Network
from oneshot_dist.faces.detect.geometry import read_network
from oneshot_dist.faces.detect.gpu import GpuNetwork
from oneshot_dist.nn.warp import Warp, warp_fused, warp_plain
from oneshot_dist.nn.yunet_triton import SeparableUnit, Stem

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def convolution(outputs, *shape):
    return torch.randn(outputs, *shape, device=DEVICE) / 4, torch.randn(outputs, device=DEVICE)


def test_the_stem_equals_a_plain_convolution():
    torch.manual_seed(0)
    stem = Stem(*convolution(16, 3, 3, 3))
    images = torch.randint(256, (3, 14, 22, 3), dtype=torch.uint8, device=DEVICE)
    assert_close(stem.fused(images).float(), stem.plain(images), atol=0.5, rtol=0.005)


@pytest.mark.parametrize(
    ("inputs", "outputs", "relu", "pool"),
    [(16, 16, True, True), (16, 32, True, False), (64, 16, False, False)],
)
def test_a_fused_unit_equals_its_layers_at_the_borders_too(inputs, outputs, relu, pool):
    torch.manual_seed(0)
    unit = SeparableUnit(convolution(outputs, inputs, 1, 1), convolution(outputs, 1, 3, 3), relu, pool)
    maps = torch.randn(3, 6, 10, inputs, device=DEVICE).half()
    assert_close(unit.fused(maps).float(), unit.plain(maps.float()), atol=0.02, rtol=0.005)


def test_the_gpus_network_gives_the_cpus_cells(yunet):
    images = np.random.default_rng(0).integers(256, size=(2, 64, 96, 3), dtype=np.uint8)
    grids = GpuNetwork(yunet.read_bytes(), DEVICE)(torch.tensor(images, device=DEVICE))
    on_cpu = Network(read_network(yunet.read_bytes(), "yunet"))
    for number, image in enumerate(images):
        for grid, expected in zip(grids, on_cpu(image, 64, 96), strict=True):
            np.testing.assert_allclose(grid[number].float().cpu(), expected, atol=0.06)


@pytest.mark.parametrize(("warp", "device"), [(warp_fused, DEVICE), (warp_plain, "cpu")])
def test_warping_equals_opencvs_for_any_size_and_layout(warp, device):
    chance, warps, expected = np.random.default_rng(0), [], []
    for multiple, (height, width) in zip((1, 2, 3), ((9, 31), (40, 25), (70, 60)), strict=True):
        pixels = cv2.resize(chance.integers(256, size=(5, 5, 3), dtype=np.uint8), (width, height))
        inverse = cv2.getRotationMatrix2D((8, 5), chance.uniform(-40, 40), chance.uniform(0.8, 1.4))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        large = cv2.warpAffine(pixels, inverse, (20 * multiple, 15 * multiple), flags=flags)
        expected.append(cv2.resize(large, (20, 15), interpolation=cv2.INTER_AREA))
        photo = torch.tensor(pixels, device=device).permute(2, 0, 1)
        warps.append(Warp(photo.contiguous() if multiple == 2 else photo, inverse, multiple))
    np.testing.assert_allclose(warp(warps, 15, 20).cpu().float(), np.array(expected, float), atol=3)
