"""Turns aligned crops into features, with a trained backbone or an imported ONNX embedder."""

from collections.abc import Callable
from functools import partial

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.devices import choose_device
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.align import resize_crop
from oneshot_dist.faces.onnx.embedder import OnnxEmbedder
from oneshot_dist.faces.onnx.pixel_formats import PIXEL_FORMATS
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.embedders import Backbone, NetworkShape, OnnxFile
from oneshot_dist.messages import notice
from oneshot_dist.nn.iresnet import IResNet
from oneshot_dist.nn.onnx_graph import TorchGraph, UnsupportedGraphError
from oneshot_dist.nn.resnet import ResNet

_PIXELS_A_BATCH = {"cpu": 4 * 112**2, "cuda": 512 * 112**2}
_TOLERANCE = 0.04  # of a feature's length, which is a cosine of 0.999


def local_device(choice: str) -> str:
    """Returns "cpu" or "cuda", the device that a `device` setting selects in this process."""
    return choose_device(choice, torch.cuda.is_available())


def build_network(network: NetworkShape, crop_size: int) -> ResNet | IResNet:
    improved, _, depth = network.architecture.partition("resnet")
    if improved:
        return IResNet(int(depth), network.width, crop_size)
    return ResNet(int(depth), network.width, network.standardize)


def load_network(root: Location, stored: Backbone) -> nn.Module:
    network = build_network(stored.network, stored.crop_size)
    network.load_state_dict(safetensors.torch.load(stored.file.read(root)))
    return network


class Embedder:
    def __init__(self, embed: Callable[[Tensor], Tensor], source: str, device: str) -> None:
        self._embed, self._source, self._device = embed, source, device

    @classmethod
    def stored(cls, root: Location, stored: OnnxFile | Backbone, resources: WorkerResources) -> Embedder:
        """Loads the embedder that is stored in the model folder `root`."""
        torch.set_num_threads(resources.threads)
        source = (root / stored.file.path).url
        if isinstance(stored, Backbone):
            return cls.of_network(load_network(root, stored), source, resources.device)
        onnx = OnnxEmbedder(stored.file.read(root), source, stored.pixels, resources.threads)
        return cls.of_onnx(onnx, stored.crop_size, source, resources.device)

    @classmethod
    def of_onnx(cls, onnx: OnnxEmbedder, size: int, source: str, device: str) -> Embedder:
        embed = _translated(onnx, size, source, device)
        return cls(embed or (lambda crops: torch.from_numpy(onnx(crops.cpu().numpy()))), source, device)

    @classmethod
    def of_network(cls, network: nn.Module, source: str, device: str) -> Embedder:
        return cls(partial(_in_batches, _inference(network, device)), source, device)

    def __call__(self, crops: np.ndarray | Tensor) -> Tensor:
        """Turns [n, size, size, 3] RGB bytes into float32 [n, dims] features on the device."""
        pixels = crops if isinstance(crops, Tensor) else torch.tensor(crops)
        features = self._embed(pixels.to(self._device)).to(self._device, torch.float32)
        if not features.isfinite().all():
            raise OneShotError(f"{self._source}: the embedder gave values that are not finite")
        return features


def _in_batches(forward: Callable[[Tensor], Tensor], crops: Tensor) -> Tensor:
    """Runs `forward` on batches that are padded to one of a few sizes.

    A CPU uses only one size, so that a face's feature has the same bits in any batch.
    """
    largest, outputs = max(1, _PIXELS_A_BATCH[crops.device.type] // crops.shape[1] ** 2), []
    for batch in crops.split(largest):
        size = min(largest, max(16, 1 << (len(batch) - 1).bit_length())) if crops.is_cuda else largest
        filled = torch.cat([batch, batch.new_zeros(size - len(batch), *batch.shape[1:])])
        outputs.append(forward(filled.permute(0, 3, 1, 2).float())[: len(batch)])
    return torch.cat(outputs)


def _inference(network: nn.Module, device: str) -> Callable[[Tensor], Tensor]:
    network = network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return torch.no_grad()(torch.autocast(device, torch.bfloat16, enabled=device == "cuda")(network))


def _translated(onnx: OnnxEmbedder, size: int, source: str, device: str) -> Callable[[Tensor], Tensor] | None:
    """Returns the graph run by PyTorch, or None if that disagrees with ONNX Runtime.

    It runs in bf16 where the device supports that natively and the result is close enough.
    """
    probe = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    probe = np.stack([resize_crop(crop, size) for crop in probe])
    expected, fault = torch.from_numpy(onnx(probe)), "it gives other values there"
    has_bf16 = device == "cuda" or torch.cpu._is_avx512_bf16_supported()

    def forward(graph: TorchGraph, pixels: Tensor) -> Tensor:
        return graph(PIXEL_FORMATS[onnx.pixels].convert(pixels))[0].reshape(len(pixels), -1)

    for dtype in [torch.bfloat16] * has_bf16 + [torch.float32]:
        try:
            embed = partial(_in_batches, partial(forward, TorchGraph(onnx.model, device, dtype)))
            errors = (embed(torch.tensor(probe, device=device)).cpu() - expected).norm(dim=1)
            if (errors <= _TOLERANCE * expected.norm(dim=1)).all():
                return embed
        except torch.OutOfMemoryError:
            raise
        except (UnsupportedGraphError, RuntimeError, TypeError, LookupError) as error:
            fault = str(error)
    if device == "cuda":
        notice(f"warning: {source} runs on the CPU, since PyTorch cannot run its graph: {fault}")
    return None
