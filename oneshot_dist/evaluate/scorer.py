"""The first Ray Data worker of evaluate: shard numbers in, each crop's label and matches out."""

import pyarrow as pa

from oneshot_dist.recognize.recognizer import Recognizer
from oneshot_dist.store.model import Model
from oneshot_dist.store.shards import Shards, slice_crops
from oneshot_dist.vision.decode import decode_crop
from oneshot_dist.workers import Seat


class ShardScorer:
    def __init__(self, seat: Seat, model: Model, scorers: int, shards: Shards) -> None:
        self._recognizer, self._shards = Recognizer(seat, model, scorers), shards

    def __call__(self, work: pa.Table) -> pa.Table:
        return pa.concat_tables(map(self._score, work["number"].to_pylist()))

    def _score(self, number: int) -> pa.Table:
        root, shard = self._shards.root, self._shards.manifest.shards[number]
        index = shard.read_index(root, ["label", "offset", "size"])
        images = slice_crops(shard.tar.read(root), index)
        return self._recognizer(index.select(["label"]), [decode_crop(image) for image in images])
