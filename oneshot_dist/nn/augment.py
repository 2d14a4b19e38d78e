"""Makes random changes to a batch of face crops, on the batch's device."""

import torch
from torch import Tensor

_ROTATION = 0.12  # radians
_ZOOM = 0.08
_SHIFT = 0.1  # of half the side
_CONTRAST = 0.2
_BRIGHTNESS = 20.0


def augment(pixels: Tensor) -> Tensor:
    """Mirrors, rotates, zooms, shifts and relights each of [n, 3, size, size] crops valued from 0 to 255."""
    draws = torch.rand(7, len(pixels), 1, 1, device=pixels.device) * 2 - 1
    mirror, rotation, zoom, across, down, contrast, brightness = draws
    size = pixels.shape[-1]
    centres = (torch.arange(size, device=pixels.device) * 2 + 1) / size - 1
    x, y = centres * torch.where(mirror < 0, -1, 1), centres[:, None]
    scale, angle = 1 + _ZOOM * zoom, _ROTATION * rotation
    cos, sin = scale * angle.cos(), scale * angle.sin()
    grid = torch.stack([cos * x - sin * y + _SHIFT * across, sin * x + cos * y + _SHIFT * down], -1)
    moved = torch.nn.functional.grid_sample(pixels, grid, padding_mode="border", align_corners=False)
    relit = (moved - 128) * (1 + _CONTRAST * contrast[:, None]) + 128 + _BRIGHTNESS * brightness[:, None]
    return relit.clamp(0, 255)
