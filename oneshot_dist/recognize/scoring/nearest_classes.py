"""Finds the other people in a model whom a face resembles most."""

import numpy as np
import torch
from torch import Tensor

from oneshot_dist.files.storage import map_threaded
from oneshot_dist.formats.model.classes import Chunk
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.scoring.scores import score_matrix

_FACES_A_PASS = 4096
_CLASSES_A_PASS = 2048  # few enough to stay in the cache as float32
_READERS = 3


def nearest_others(model: Model, faces: Tensor, excluded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns each unit-length face's best score with an active class, and that class.

    `excluded` gives, for every face, one class to pass over.
    """
    excluded_rows = torch.tensor(excluded, device=faces.device)

    def search(chunk: Chunk) -> tuple[Tensor, Tensor]:
        best, rows = faces.new_full((len(faces),), -torch.inf), torch.zeros_like(excluded_rows)
        blocks = (
            torch.from_numpy(array).to(faces.device).split(_CLASSES_A_PASS)
            for array in model.active_centres(chunk)
        )
        for classes, centres, offsets in zip(*blocks, strict=True):
            for at in range(0, len(faces) if len(classes) else 0, _FACES_A_PASS):
                batch = slice(at, at + _FACES_A_PASS)
                scores = score_matrix(faces[batch], centres, offsets)
                found = scores.masked_fill_(excluded_rows[batch, None] == classes, -torch.inf).max(1)
                rows[batch] = torch.where(found.values > best[batch], classes[found.indices], rows[batch])
                best[batch] = torch.maximum(best[batch], found.values)
        return best.cpu(), rows.cpu()

    by_chunk = map_threaded(search, model.manifest.chunks, _READERS)
    scores, classes = map(torch.stack, zip(*by_chunk, strict=True))
    best, chunks = scores.max(0)
    return best.numpy(), classes.gather(0, chunks[None])[0].numpy()
