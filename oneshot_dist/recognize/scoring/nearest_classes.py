"""Who else in a model a face resembles."""

import numpy as np
import torch
from torch import Tensor

from oneshot_dist.files.storage import map_threaded
from oneshot_dist.formats.model.classes import Chunk
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.scoring.scores import score_matrix

_FACES_A_PASS = 4096
_CLASSES_A_PASS = 2048  # few enough to stay in the cache once they are widened
_READERS = 3


def nearest_others(model: Model, faces: Tensor, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each unit-length face, its best score with a living class other than `own`, and that class."""
    owners = torch.tensor(own, device=faces.device)

    def search(chunk: Chunk) -> tuple[Tensor, Tensor]:
        best, rows = faces.new_full((len(faces),), -torch.inf), torch.zeros_like(owners)
        slabs = (
            torch.from_numpy(each).to(faces.device).split(_CLASSES_A_PASS)
            for each in model.active_centres(chunk)
        )
        for classes, centres, offsets in zip(*slabs, strict=True):
            for at in range(0, len(faces) if len(classes) else 0, _FACES_A_PASS):
                some = slice(at, at + _FACES_A_PASS)
                scores = score_matrix(faces[some], centres, offsets)
                found = scores.masked_fill_(owners[some, None] == classes, -torch.inf).max(1)
                rows[some] = torch.where(found.values > best[some], classes[found.indices], rows[some])
                best[some] = torch.maximum(best[some], found.values)
        return best.cpu(), rows.cpu()

    scores, classes = map(
        torch.stack, zip(*map_threaded(search, model.manifest.chunks, _READERS), strict=True)
    )
    best, chunks = scores.max(0)
    return best.numpy(), classes.gather(0, chunks[None])[0].numpy()
