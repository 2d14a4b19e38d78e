"""Embeds stored JPEG crops with a model's embedder, in this process."""

from collections.abc import Iterable
from functools import cached_property
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.align import resize_crop
from oneshot_dist.faces.views import view
from oneshot_dist.files.images import decode_crop
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.embedder import Embedder

_CROPS_A_BATCH = 256


class CropFeatures:
    """Loads the embedder when it is first needed, and embeds each view of a crop only once."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._features: dict[tuple[bytes, int], Tensor] = {}

    def __call__(self, jpegs: Iterable[bytes], views: int = 1) -> Tensor:
        """Returns unit-length features: those of all the crops, then those of each further view of them."""
        crops = list(jpegs)
        wanted = [(jpeg, number) for number in range(views) for jpeg in crops]
        missing = [key for key in wanted if key not in self._features]
        size = self._model.manifest.crop_size
        for batch in batched(missing, _CROPS_A_BATCH, strict=False):
            pixels = np.stack([view(resize_crop(decode_crop(jpeg), size), number) for jpeg, number in batch])
            self._features.update(zip(batch, normalize(self._embedder(pixels)), strict=True))
        return torch.stack([self._features[key] for key in wanted])

    @cached_property
    def _embedder(self) -> Embedder:
        resources = WorkerResources("cpu", local_cores())
        return Embedder.stored(self._model.root, self._model.manifest.embedder, resources)
