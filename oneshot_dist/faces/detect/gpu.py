"""Finds faces with YuNet on a GPU, in many photos at once."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from oneshot_dist.errors import OneShotError
from oneshot_dist.faces.detect.geometry import (
    MIN_CONFIDENCE,
    STRIDES,
    Faces,
    distinct_faces,
    faces_in_cells,
    level_sizes,
    padded_size,
    read_network,
)
from oneshot_dist.faces.detect.layers import DEPTHWISE, POINTWISE, POOL, STEM, ChainStep, Layer
from oneshot_dist.nn.warp import Warp, warp
from oneshot_dist.nn.yunet_triton import SeparableUnit, Stem, add_upsampled, max_pool

_BATCH_PIXELS = 64 << 20


class _Level(NamedTuple):
    """One of the sizes at which a photo is searched."""

    photo: int  # its place among the photos
    height: int
    width: int


class GpuNetwork:
    """Runs YuNet's layers as Triton kernels."""

    def __init__(self, detector: bytes, device: str) -> None:
        self._plan = read_network(detector, "the detector")
        self._chains = {
            name: list(_fused_layers(step.layers, device))
            for name, step in self._plan.steps.items()
            if isinstance(step, ChainStep)
        }

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Returns each stride's [images, rows, columns, heads' channels] for [images, height, width, 3]."""
        maps = {self._plan.photo: images}
        for name, step in self._plan.steps.items():
            if isinstance(step, ChainStep):
                maps[name] = maps[step.source]
                for layer in self._chains[name]:
                    maps[name] = layer(maps[name])
            else:
                maps[name] = add_upsampled(maps[step.fine], maps[step.coarse])
        return [maps[name] for name in self._plan.heads]


def _fused_layers(layers: list[Layer], device: str) -> Iterator[Callable[[Tensor], Tensor]]:
    def tensors(layer: Layer) -> tuple[Tensor, Tensor]:
        return torch.tensor(layer.weights.copy(), device=device), torch.tensor(layer.bias, device=device)

    while layers:
        first, kinds = layers[0], [layer.kind for layer in layers[:3]]
        if first.kind == POOL:
            yield max_pool
            layers = layers[1:]
        elif first.kind == STEM and first.relu:
            yield Stem(*tensors(first))
            layers = layers[1:]
        elif kinds[:2] == [POINTWISE, DEPTHWISE] and not first.relu:
            pools = kinds[2:] == [POOL]
            yield SeparableUnit(tensors(first), tensors(layers[1]), layers[1].relu, pools)
            layers = layers[2 + pools :]
        else:
            raise OneShotError("the detector's layers are not in YuNet's order, so it needs device=cpu")


class GpuDetector:
    def __init__(self, detector: bytes, device: str) -> None:
        self._network = GpuNetwork(detector, device)

    def __call__(self, photos: list[Tensor]) -> list[Faces]:
        """Returns the faces in each [3, height, width] photo. It waits for the device only at the end."""
        grids: list[tuple[list[_Level], int, Tensor]] = []
        for levels, height, width in _batches(photos):
            images = warp([_shrinking(photos[level.photo], level) for level in levels], height, width)
            grids += [(levels, *pair) for pair in zip(STRIDES, self._network(images), strict=True)]
        cells, heads = _confident_cells([grid for _, _, grid in grids])

        photo_of_face, candidates, start = [], [], 0
        for levels, stride, grid in grids:
            count, rows, columns, _ = grid.shape
            here = slice(*np.searchsorted(cells, [start, start + count * rows * columns]))
            places, grid_cells = np.divmod(cells[here] - start, rows * columns)
            scales = np.array([_scale(photos[level.photo], level) for level in levels], np.float32)
            candidates.append(faces_in_cells(grid_cells, stride, columns, heads[here]).scaled(scales[places]))
            photo_of_face.append(np.array([level.photo for level in levels])[places])
            start += count * rows * columns
        faces, photo_numbers = Faces.joined(candidates), np.concatenate(photo_of_face)
        ends = np.bincount(photo_numbers, minlength=len(photos)).cumsum()
        by_photo = np.split(photo_numbers.argsort(kind="stable"), ends[:-1])
        return [distinct_faces(faces.select(rows)) for rows in by_photo]


def _batches(photos: list[Tensor]) -> Iterator[tuple[list[_Level], int, int]]:
    """Groups the photos' levels by the height and width that they are padded to."""
    by_size = defaultdict(list)
    for number, photo in enumerate(photos):
        for height, width in level_sizes(photo.shape[1], photo.shape[2]):
            by_size[padded_size(height, width)].append(_Level(number, height, width))
    for (height, width), levels in by_size.items():
        most = max(1, _BATCH_PIXELS // (height * width))
        yield from ((levels[start : start + most], height, width) for start in range(0, len(levels), most))


def _scale(photo: Tensor, level: _Level) -> tuple[float, float]:
    return photo.shape[2] / level.width, photo.shape[1] / level.height


def _shrinking(photo: Tensor, level: _Level) -> Warp:
    """Returns the warp to a level. As on the CPU, it averages by a power of two and interpolates the rest."""
    scale = _scale(photo, level)
    multiple = 1 << (int(min(scale)).bit_length() - 1)
    across, down = scale[0] / multiple, scale[1] / multiple
    return Warp(photo, np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2]]), multiple)


def _confident_cells(grids: list[Tensor]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the few cells that may hold a face, numbered through all the grids, and their heads' values."""
    heads = torch.cat([grid.flatten(0, 2) for grid in grids])
    cells = (heads[:, :2].float().sigmoid().prod(1) >= MIN_CONFIDENCE**2).nonzero()[:, 0]
    return cells.cpu().numpy(), heads[cells].float().cpu().numpy()
