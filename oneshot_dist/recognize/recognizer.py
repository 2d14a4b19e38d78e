"""A model version loaded into workers. Each holds a share of the people; the first also embeds."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.recognize.embedder import Embedder
from oneshot_dist.recognize.gallery import Gallery, Matches
from oneshot_dist.store.model import Model
from oneshot_dist.workers import Seat

_FEATURE = "feature"


class _Scorer:
    def __init__(self, seat: Seat, model: Model, number: int, scorers: int) -> None:
        torch.set_num_threads(seat.threads)
        self._gallery = Gallery(model, seat.device, Ranks(number, scorers).share(model.classes))
        self._device, self._dims, self._is_last = seat.device, model.manifest.dims, number == scorers - 1

    def _with_matches(
        self, rows: pa.Table, is_face: np.ndarray, features: Tensor, best: Matches | None = None
    ) -> pa.Table:
        """Adds the columns of `Matches`, null in rows that are not faces, and what the next scorer needs."""
        matches = self._gallery.match(features)
        columns = {
            name: pa.array(each.numpy())
            for name, each in (best.better(matches) if best else matches)._asdict().items()
        }
        if not self._is_last:
            columns[_FEATURE] = pa.FixedSizeListArray.from_arrays(features.cpu().numpy().ravel(), self._dims)
        places = pa.array(is_face.cumsum() - 1, mask=~is_face)
        for name, column in columns.items():
            rows = rows.append_column(name, column.take(places))
        return rows


class Recognizer(_Scorer):
    """The first scorer."""

    def __init__(self, seat: Seat, model: Model, scorers: int) -> None:
        super().__init__(seat, model, 0, scorers)
        self._embedder = Embedder(model.root, model.manifest.embedder, seat)

    def __call__(self, rows: pa.Table, crops: list[np.ndarray | None]) -> pa.Table:
        """`crops` has an entry for each row."""
        faces = [crop for crop in crops if crop is not None]
        features = (
            self._embedder(np.stack(faces)) if faces else torch.zeros(0, self._dims, device=self._device)
        )
        return self._with_matches(rows, np.array([crop is not None for crop in crops]), features)


class LaterScorer(_Scorer):
    """A Ray Data worker that improves on the matches so far with its own share of the people."""

    def __call__(self, rows: pa.Table) -> pa.Table:
        is_face = rows[_FEATURE].is_valid().to_numpy()
        faces = rows.filter(is_face)
        features = torch.tensor(faces[_FEATURE].combine_chunks().flatten().to_numpy(), device=self._device)
        best = Matches(*(torch.tensor(faces[name].to_numpy()) for name in Matches._fields))
        return self._with_matches(
            rows.drop_columns([_FEATURE, *Matches._fields]), is_face, features.view(-1, self._dims), best
        )
