"""Wraps a backbone so that all its weights are one flat parameter.

DeepSpeed's hooks cost more for each parameter than a ResNet's layers do, and it cannot take channels-last
weights. So it is given one vector, which the forward pass views as the layers.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class FlatBackbone(nn.Module):
    """Computes features from [n, size, size, 3] RGB bytes. On a GPU it runs in bf16."""

    def __init__(
        self,
        network: nn.Module,
        prepare: Callable[[Tensor], Tensor] | None = None,
        compile_mode: str | None = None,
    ) -> None:
        super().__init__()
        trained = {
            name: weight.detach() for name, weight in network.named_parameters() if weight.requires_grad
        }
        self._shapes = {name: _channels_last(weight).shape for name, weight in trained.items()}
        self._padding = 0
        self.flat = nn.Parameter(self.flatten(trained))
        self._hidden = (network,)  # in a tuple, so that its parameters are not registered
        self._prepare = prepare
        self._run = (
            torch.compile(self._features, mode=compile_mode, dynamic=False)
            if compile_mode
            else self._features
        )

    @property
    def network(self) -> nn.Module:
        """The wrapped network, which holds the BatchNorm statistics.

        Its parameters are stale; `unflatten` gives the current ones.
        """
        return self._hidden[0]

    def forward(self, crops: Tensor) -> Tensor:
        return self._run(self.flat, crops)

    def pad_to_multiple(self, multiple: int) -> None:
        """Replaces the flat parameter with one that is padded with zeros to a multiple of this length."""
        by_name = self.unflatten(self.flat.detach())
        self._padding = -sum(shape.numel() for shape in self._shapes.values()) % multiple
        self.flat = nn.Parameter(self.flatten(by_name))

    def flatten(self, by_name: dict[str, Tensor]) -> Tensor:
        pieces = [_channels_last(by_name[name]).flatten() for name in self._shapes]
        return torch.cat([*pieces, pieces[0].new_zeros(self._padding)])

    def unflatten(self, flat: Tensor) -> dict[str, Tensor]:
        """Returns views of a flat vector in the shapes of the network's parameters, by name."""
        *pieces, _ = flat.split([*(shape.numel() for shape in self._shapes.values()), self._padding])
        views = (piece.view(shape) for piece, shape in zip(pieces, self._shapes.values(), strict=True))
        weights = (view.permute(0, 3, 1, 2) if view.ndim == 4 else view for view in views)
        return dict(zip(self._shapes, weights, strict=True))

    def _features(self, flat: Tensor, crops: Tensor) -> Tensor:
        pixels = crops.permute(0, 3, 1, 2).to(flat.dtype)
        if self._prepare:
            pixels = self._prepare(pixels).contiguous(memory_format=torch.channels_last)
        # DeepSpeed switches off an autocast that is entered outside its engine.
        with torch.autocast(flat.device.type, torch.bfloat16, enabled=flat.is_cuda):
            return torch.func.functional_call(self.network, self.unflatten(flat), pixels).to(flat.dtype)


def _channels_last(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1) if weight.ndim == 4 else weight
