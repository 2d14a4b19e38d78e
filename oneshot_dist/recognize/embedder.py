"""Aligned crops to unit-length features, by a trained backbone or an imported ONNX embedder."""

from collections.abc import Callable

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from oneshot_dist.errors import OneShotError
from oneshot_dist.nn.iresnet import IResNet
from oneshot_dist.nn.resnet import ResNet
from oneshot_dist.spec import Network
from oneshot_dist.storage import Location
from oneshot_dist.store.model import Backbone, OnnxFile
from oneshot_dist.vision.embed import OnnxEmbedder
from oneshot_dist.workers import Seat

_PIXELS_A_BATCH = {"cpu": 16 * 112**2, "cuda": 512 * 112**2}


def build_network(network: Network, crop_size: int) -> ResNet | IResNet:
    improved, _, depth = network.architecture.partition("resnet")
    if improved:
        return IResNet(int(depth), network.width, crop_size)
    return ResNet(int(depth), network.width, network.standardize)


class Embedder:
    def __init__(self, root: Location, stored: OnnxFile | Backbone, seat: Seat) -> None:
        self._source, self._device = (root / stored.file.path).url, torch.device(seat.device)
        data = stored.file.read(root)
        self._embed: Callable[[np.ndarray], Tensor]
        if isinstance(stored, OnnxFile):
            onnx = OnnxEmbedder(data, self._source, stored.pixels, seat.threads)
            self._embed = lambda crops: torch.from_numpy(onnx(crops))
        else:
            network = build_network(stored.network, stored.crop_size)
            network.load_state_dict(safetensors.torch.load(data))
            self._embed = _Inference(network, self._device)

    def __call__(self, crops: np.ndarray) -> Tensor:
        """[n, size, size, 3] RGB bytes to float32 [n, dims] on the device."""
        features = self._embed(crops).to(self._device, torch.float32)
        if not features.isfinite().all():
            raise OneShotError(f"{self._source}: the embedder gave values that are not finite")
        return nn.functional.normalize(features)


class _Inference:
    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self._network = network.eval().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._device = device

    @torch.no_grad()
    def __call__(self, crops: np.ndarray) -> Tensor:
        on_gpu = self._device.type == "cuda"
        size = max(1, _PIXELS_A_BATCH[self._device.type] // crops.shape[1] ** 2)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=on_gpu):
            batches = torch.tensor(crops, device=self._device).permute(0, 3, 1, 2).split(size)
            return torch.cat([self._network(batch.float()) for batch in batches])
