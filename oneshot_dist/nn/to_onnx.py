"""Exports a backbone as an ONNX graph that takes RGB from -1 to 1."""

import io
import warnings
from typing import Any

import torch
from torch import Tensor, nn


def export_network(network: nn.Module, size: int) -> bytes:
    file: Any = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # the newer exporter would need another package
        torch.onnx.export(
            _Signed(network).eval(),
            (torch.zeros(2, 3, size, size),),
            file,
            input_names=["pixels"],
            output_names=["features"],
            dynamic_axes={"pixels": {0: "batch"}, "features": {0: "batch"}},
            dynamo=False,
        )
    return file.getvalue()


class _Signed(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network((pixels + 1) * 127.5)
