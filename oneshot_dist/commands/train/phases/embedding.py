"""Embeds each photo once, and leaves every rank with the features of its own classes."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from oneshot_dist.commands.train.data.assignment import SampleAssignment
from oneshot_dist.commands.train.data.feed import Batch, read_batches
from oneshot_dist.commands.train.distributed.context import Context, Meter
from oneshot_dist.commands.train.plan import Plan
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.views import view
from oneshot_dist.files.images import encode_crop
from oneshot_dist.formats.model.classes import CHUNK_ROWS
from oneshot_dist.formats.model.embedders import Backbone, OnnxFile
from oneshot_dist.formats.model.version import REFERENCES
from oneshot_dist.formats.records import StoredFile
from oneshot_dist.formats.shards.shard_set import STRANGER
from oneshot_dist.formats.tables import write_table
from oneshot_dist.recognize.embedder import Embedder
from oneshot_dist.recognize.enrolment.class_features import ClassFeatures

_BATCH = {"cpu": 128, "cuda": 1024}


def embed_photos(
    stored: OnnxFile | Backbone, plan: Plan, context: Context
) -> tuple[ClassFeatures, list[StoredFile]]:
    """Also stores the reference crops that this rank comes across."""
    ranks, stream, size = context.ranks, plan.all_photos, _BATCH[context.device.type]
    embedder = Embedder.stored(plan.root, stored, WorkerResources(context.device.type, context.threads))
    hands = SampleAssignment([range(stream.epoch_size)], [size] * ranks.size).hands(ranks.rank)
    collector, references = _Collector(plan, context), _References(plan, ranks.rank)
    meter = Meter(context, "embedding", sum(len(stretch) for hand in hands for stretch in hand) * ranks.size)

    # Every rank must join each exchange, though the last hands differ in size.
    turns = -(-stream.epoch_size // (ranks.size * size))
    readers = (
        context.reading_cores if context.device.type == "cuda" else 0
    )  # a CPU embeds far slower than it reads
    batches = meter.waiting_for(read_batches(stream, hands, size, readers, torch.device("cpu")))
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
        self._averages_views = plan.spec.classifier.views
        self._share = context.ranks.share(plan.class_layout.classes)
        self._bounds = torch.tensor(context.ranks.bounds(plan.class_layout.classes))
        photos = torch.tensor(plan.class_layout.photos, dtype=torch.int64)
        counts = torch.from_numpy(plan.class_layout.stored_features(plan.spec.ntuple.vectors))
        # By class; a stranger reads the last entry.
        self._views = torch.cat([counts // photos, torch.ones(1, dtype=torch.int64)])
        own = slice(self._share.start, self._share.stop)
        self._photos, self._counts = photos[own], counts[own]
        self._features = torch.empty(int(self._counts.sum()), plan.dims, dtype=torch.float16)
        self._lengths = torch.empty(len(self._features))
        self._labels = torch.empty(len(self._features), 3, dtype=torch.int64)  # class, view, key
        self._filled = 0
        self._strangers = [self._features[:0]]

    def exchange(self, batch: Batch | None, embedder: Embedder) -> None:
        raw, labels = (
            self._embed(batch, embedder) if batch else (self._features[:0].float(), self._labels[:0])
        )
        features, known = torch.nn.functional.normalize(raw).half(), labels[:, 0] != STRANGER
        self._strangers.append(features[~known])
        owners = torch.bucketize(labels[:, 0].contiguous(), self._bounds, right=True) - 1
        sent = (each[known].to(self._device) for each in (owners, features, raw.norm(dim=1), labels))
        received = self._ranks.send_to(*sent)
        arrived = slice(self._filled, self._filled + len(received[0]))
        for column, rows in zip((self._features, self._lengths, self._labels), received, strict=True):
            column[arrived] = rows.cpu()
        self._filled = arrived.stop

    def finish(self) -> ClassFeatures:
        assert self._filled == len(self._features), "the people table disagrees with the shards"
        order = torch.from_numpy(np.lexsort(self._labels.numpy().T[::-1]))
        return ClassFeatures(
            share=self._share,
            features=self._features[order],
            lengths=self._lengths[order],
            starts=self._counts.cumsum(0) - self._counts,
            photos=self._photos,
            averaged=self._counts if self._averages_views else self._photos,
            strangers=torch.cat(self._strangers),
        )

    def _embed(self, batch: Batch, embedder: Embedder) -> tuple[Tensor, Tensor]:
        views = self._views[batch.rows]
        sources = torch.repeat_interleave(views)
        numbers = torch.arange(len(sources)) - (views.cumsum(0) - views)[sources]
        crops = batch.crops.numpy()
        if len(sources) > len(crops):
            crops = np.stack(list(map(view, crops[sources], numbers.tolist(), strict=False)))
        labels = torch.stack([batch.rows[sources], numbers, batch.keys[sources]], 1)
        return embedder(crops).cpu(), labels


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
