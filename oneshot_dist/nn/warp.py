"""Resamples photos of any sizes into one batch on their device, to shrink them or to crop faces."""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import affine_grid, avg_pool2d, grid_sample

_TILE_PIXELS = 256


class Warp(NamedTuple):
    """One image to make. Each of its pixels is the mean of `multiple` x `multiple` bilinear samples."""

    photo: Tensor  # [3, height, width] bytes, with any strides
    inverse: np.ndarray  # [2, 3]: from a sample's column and row to the photo's
    multiple: int


def warp(warps: list[Warp], height: int, width: int) -> Tensor:
    """Returns [warps, height, width, 3] bytes, which are black outside their photos."""
    return (warp_fused if warps[0].photo.is_cuda else warp_plain)(warps, height, width)


def warp_plain(warps: list[Warp], height: int, width: int) -> Tensor:
    output = []
    for photo, inverse, multiple in warps:
        rows, columns = height * multiple, width * multiple
        matrix = np.linalg.inv(_from_unit_square(*photo.shape[1:])) @ np.vstack([inverse, (0, 0, 1)])
        matrix = torch.tensor((matrix @ _from_unit_square(rows, columns))[None, :2], dtype=torch.float32)
        grid = affine_grid(matrix, [1, 3, rows, columns], align_corners=False)
        output.append(avg_pool2d(grid_sample(photo[None].float(), grid, align_corners=False), multiple))
    return torch.cat(output).add_(0.5).byte().permute(0, 2, 3, 1).contiguous()


def _from_unit_square(height: int, width: int) -> np.ndarray:
    """Returns the map to pixels from PyTorch's coordinates, which run from -1 to 1 across an image."""
    return np.array([[width / 2, 0, (width - 1) / 2], [0, height / 2, (height - 1) / 2], [0, 0, 1]])


def warp_fused(warps: list[Warp], height: int, width: int) -> Tensor:
    """Reads each photo where it lies, through a table of addresses, so that none is copied."""
    device = warps[0].photo.device
    sources = [(photo.data_ptr(), *photo.shape[1:], *photo.stride(), times) for photo, _, times in warps]
    tables = torch.tensor(sources), torch.tensor(np.array([request.inverse for request in warps], np.float32))
    output = torch.empty(len(warps), height, width, 3, dtype=torch.uint8, device=device)
    tiles = triton.cdiv(height * width, _TILE_PIXELS)
    _warp_kernel[(len(warps) * tiles,)](
        *(table.to(device, non_blocking=True) for table in tables), output, height, width, _TILE_PIXELS
    )
    return output


@triton.jit(do_not_specialize=["height", "width"])
def _warp_kernel(
    sources: tl.tensor, inverses: tl.tensor, output: tl.tensor, height: tl.tensor, width: tl.tensor,
    PIXELS: tl.constexpr,
) -> None:  # fmt: skip
    tiles = tl.cdiv(height * width, PIXELS)
    image = tl.program_id(0) // tiles
    pixels = tl.program_id(0) % tiles * PIXELS + tl.arange(0, PIXELS)
    sources, inverses = sources + 7 * image, inverses + 6 * image
    photo = tl.load(sources).to(tl.pointer_type(tl.uint8))
    rows, columns = tl.load(sources + 1).to(tl.int32), tl.load(sources + 2).to(tl.int32)
    colour_step = tl.load(sources + 3).to(tl.int32)
    row_step, column_step = tl.load(sources + 4).to(tl.int32), tl.load(sources + 5).to(tl.int32)
    multiple = tl.load(sources + 6).to(tl.int32)

    red = tl.zeros((PIXELS,), tl.float32)
    green = tl.zeros((PIXELS,), tl.float32)
    blue = tl.zeros((PIXELS,), tl.float32)
    sample = 0
    while sample < multiple * multiple:
        across = pixels % width * multiple + sample % multiple
        down = pixels // width * multiple + sample // multiple
        x = tl.load(inverses) * across + tl.load(inverses + 1) * down + tl.load(inverses + 2)
        y = tl.load(inverses + 3) * across + tl.load(inverses + 4) * down + tl.load(inverses + 5)
        for corner in tl.static_range(4):
            column, row = tl.floor(x) + corner % 2, tl.floor(y) + corner // 2
            weight = (1 - tl.abs(x - column)) * (1 - tl.abs(y - row))
            is_read = (weight > 0) & (row >= 0) & (row < rows) & (column >= 0) & (column < columns)
            place = photo + row.to(tl.int32) * row_step + column.to(tl.int32) * column_step
            red += weight * tl.load(place, is_read, 0)
            green += weight * tl.load(place + colour_step, is_read, 0)
            blue += weight * tl.load(place + 2 * colour_step, is_read, 0)
        sample += 1

    place, is_stored = output + (image.to(tl.int64) * height * width + pixels) * 3, pixels < height * width
    tl.store(place, (red / (multiple * multiple) + 0.5).to(tl.uint8), is_stored)
    tl.store(place + 1, (green / (multiple * multiple) + 0.5).to(tl.uint8), is_stored)
    tl.store(place + 2, (blue / (multiple * multiple) + 0.5).to(tl.uint8), is_stored)
