"""A model version, loaded into one worker."""

import numpy as np
import torch

from oneshot_dist.recognize.embedder import Embedder
from oneshot_dist.recognize.gallery import Gallery, Matches
from oneshot_dist.runtime import Seat
from oneshot_dist.store.model import Model


class Recognizer:
    def __init__(self, model: Model, seat: Seat) -> None:
        torch.set_num_threads(seat.threads)
        self._embedder = Embedder(model.root, model.manifest.embedder, seat)
        self._gallery = Gallery(model, seat.device)

    def __call__(self, crops: np.ndarray) -> Matches:
        return self._gallery.match(self._embedder(crops))
