"""Embeds each photo once, and leaves every rank with the features of its own classes."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from oneshot_dist.recognize.embedder import Embedder
from oneshot_dist.store.model import CHUNK_ROWS, REFERENCES, Backbone, OnnxFile
from oneshot_dist.store.records import StoredFile
from oneshot_dist.store.shards import STRANGER
from oneshot_dist.store.tables import write_table
from oneshot_dist.train.context import Context, Meter
from oneshot_dist.train.deal import Deal
from oneshot_dist.train.feed import Batch, read_batches
from oneshot_dist.train.plan import Plan
from oneshot_dist.vision.decode import encode_crop
from oneshot_dist.vision.views import view
from oneshot_dist.workers import Seat

_BATCH = {"cpu": 128, "cuda": 1024}


class ClassFeatures(NamedTuple):
    """Unit-length features of this rank's classes, on the CPU in half precision."""

    share: range
    # Class after class: its photos, then views of them if the n-tuple classifier needs more.
    features: Tensor
    starts: Tensor
    photos: Tensor
    strangers: Tensor  # this rank's part of the photos of nobody

    def centres(self, rows: slice) -> Tensor:
        """The direction of each class's mean over its photos."""
        photos = self.photos[rows]
        owners = torch.repeat_interleave(photos)
        places = (self.starts[rows] - photos.cumsum(0) + photos)[owners] + torch.arange(len(owners))
        sums = torch.zeros(len(photos), self.features.shape[1])
        for some_owners, some_places in zip(owners.split(CHUNK_ROWS), places.split(CHUNK_ROWS), strict=True):
            sums.index_add_(0, some_owners, self.features[some_places].float())
        return torch.nn.functional.normalize(sums)

    def spread(self, rows: slice | Tensor, count: int) -> Tensor:
        """[classes, count, dims]: photos spaced evenly over each class's, or all of them and then views."""
        offsets = torch.arange(count) * self.photos[rows, None].clamp(min=count) // count
        return self.features[self.starts[rows, None] + offsets]

    def chunks(self) -> list[slice]:
        count = len(self.share)
        return [slice(start, min(start + CHUNK_ROWS, count)) for start in range(0, count, CHUNK_ROWS)]

    def held(self, classes: Tensor) -> Tensor:
        """The rows here of those among `classes` that this rank holds."""
        return classes[(classes >= self.share.start) & (classes < self.share.stop)] - self.share.start


def embed_photos(
    stored: OnnxFile | Backbone, plan: Plan, context: Context
) -> tuple[ClassFeatures, list[StoredFile]]:
    """Also stores the reference crops that this rank comes across."""
    ranks, stream, size = context.ranks, plan.all_photos, _BATCH[context.device.type]
    embedder = Embedder(plan.root, stored, Seat(context.device.type, context.threads))
    hands = Deal([range(stream.epoch_size)], [size] * ranks.size).hands(ranks.rank)
    collector, references = _Collector(plan, context), _References(plan, ranks.rank)
    meter = Meter(context, "embedding", sum(len(stretch) for hand in hands for stretch in hand) * ranks.size)

    # Every rank must join each exchange, though the last hands differ in size.
    turns = -(-stream.epoch_size // (ranks.size * size))
    batches = meter.waiting_for(read_batches(stream, hands, size, context.reading_cores, torch.device("cpu")))
    for _ in range(turns):
        batch = next(batches, None)
        collector.exchange(batch, embedder)
        if batch:
            references.keep_from(batch)
            meter.advance(len(batch.keys) * ranks.size, by=len(batch.keys) * ranks.size)
    return collector.finish(), references.finish()


class _Collector:
    def __init__(self, plan: Plan, context: Context) -> None:
        self._ranks, self._device = context.ranks, context.device
        self._share = context.ranks.share(plan.roster.classes)
        self._bounds = torch.tensor(context.ranks.bounds(plan.roster.classes))
        photos = torch.tensor(plan.roster.photos, dtype=torch.int64)
        counts = torch.from_numpy(plan.roster.stored_features(plan.spec.ntuple.vectors))
        # By class; a stranger reads the last entry.
        self._views = torch.cat([counts // photos, torch.ones(1, dtype=torch.int64)])
        own = slice(self._share.start, self._share.stop)
        self._photos, self._counts = photos[own], counts[own]
        self._features = torch.empty(int(self._counts.sum()), plan.dims, dtype=torch.float16)
        self._labels = torch.empty(len(self._features), 3, dtype=torch.int64)  # class, view, key
        self._filled = 0
        self._strangers = [self._features[:0]]

    def exchange(self, batch: Batch | None, embedder: Embedder) -> None:
        features, labels = self._embed(batch, embedder) if batch else (self._features[:0], self._labels[:0])
        known = labels[:, 0] != STRANGER
        self._strangers.append(features[~known])
        owners = torch.bucketize(labels[known, 0], self._bounds, right=True) - 1
        sent = (each.to(self._device) for each in (owners, features[known], labels[known]))
        features, labels = self._ranks.send_to(*sent)
        arrived = slice(self._filled, self._filled + len(features))
        self._features[arrived], self._labels[arrived] = features.cpu(), labels.cpu()
        self._filled = arrived.stop

    def finish(self) -> ClassFeatures:
        assert self._filled == len(self._features), "the people table disagrees with the shards"
        order = torch.from_numpy(np.lexsort(self._labels.numpy().T[::-1]))
        starts = self._counts.cumsum(0) - self._counts
        return ClassFeatures(
            self._share, self._features[order], starts, self._photos, torch.cat(self._strangers)
        )

    def _embed(self, batch: Batch, embedder: Embedder) -> tuple[Tensor, Tensor]:
        views = self._views[batch.rows]
        sources = torch.repeat_interleave(views)
        numbers = torch.arange(len(sources)) - (views.cumsum(0) - views)[sources]
        crops = batch.crops.numpy()
        if len(sources) > len(crops):
            crops = np.stack(list(map(view, crops[sources], numbers.tolist())))
        labels = torch.stack([batch.rows[sources], numbers, batch.keys[sources]], 1)
        return embedder(crops).half().cpu(), labels


class _References:
    def __init__(self, plan: Plan, rank: int) -> None:
        self._plan, self._rank = plan, rank
        self._waiting: list[dict[str, object]] = []
        self._files: list[StoredFile] = []

    def keep_from(self, batch: Batch) -> None:
        rows = batch.rows.numpy()
        is_reference = (rows != STRANGER) & (self._plan.reference_keys[rows] == batch.keys.numpy())
        for number in np.flatnonzero(is_reference):
            self._waiting.append({"row": rows[number], "jpeg": encode_crop(batch.crops[number].numpy())})
        if len(self._waiting) >= CHUNK_ROWS // 4:
            self.finish()

    def finish(self) -> list[StoredFile]:
        if self._waiting:
            path = f"{self._plan.folder}/references-{self._rank}-{len(self._files)}.parquet"
            self._files.append(
                write_table(self._plan.root, path, pa.Table.from_pylist(self._waiting, REFERENCES))
            )
            self._waiting = []
        return self._files
