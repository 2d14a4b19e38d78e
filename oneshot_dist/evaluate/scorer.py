"""The Ray Data worker of evaluate: shard numbers in, each crop's label and matches out."""

import numpy as np
import pyarrow as pa

from oneshot_dist.recognize.recognizer import Recognizer
from oneshot_dist.runtime import Seat
from oneshot_dist.store.model import Model
from oneshot_dist.store.shards import Shards, slice_crops
from oneshot_dist.vision.decode import decode_crop


class ShardScorer:
    def __init__(self, seat: Seat, model: Model, shards: Shards) -> None:
        self._recognizer, self._shards = Recognizer(model, seat), shards

    def __call__(self, work: pa.Table) -> pa.Table:
        return pa.concat_tables(map(self._score, work["number"].to_pylist()))

    def _score(self, number: int) -> pa.Table:
        root, shard = self._shards.root, self._shards.manifest.shards[number]
        index = shard.read_index(root, ["label", "offset", "size"])
        crops = np.stack([decode_crop(jpeg) for jpeg in slice_crops(shard.tar.read(root), index)])
        matches = {name: column.numpy() for name, column in self._recognizer(crops)._asdict().items()}
        return pa.table({"label": index["label"], **matches})
