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
    """Returns the features of this rank's classes, and the files of the reference crops that it read."""
    ranks, stream, size = context.ranks, plan.all_photos, _BATCH[context.device.type]
    embedder = Embedder.stored(plan.root, stored, WorkerResources(context.device.type, context.threads))
    blocks = SampleAssignment([range(stream.epoch_size)], [size] * ranks.size).blocks(ranks.rank)
    collector, references = _FeatureCollector(plan, context), _ReferenceWriter(plan, ranks.rank)
    samples = sum(len(sample_range) for block in blocks for sample_range in block)
    meter = Meter(context, "embedding", samples * ranks.size)

    # Every rank must join each exchange, though the last blocks differ in size.
    exchanges = -(-stream.epoch_size // (ranks.size * size))
    # A CPU embeds far more slowly than it reads, so it needs no readers.
    readers = context.reading_cores if context.device.type == "cuda" else 0
    batches = meter.waiting_for(read_batches(stream, blocks, size, readers, torch.device("cpu")))
    for _ in range(exchanges):
        batch = next(batches, None)
        collector.exchange(batch, embedder)
        if batch:
            references.keep_from(batch)
            meter.advance(len(batch.keys) * ranks.size, by=len(batch.keys) * ranks.size)
    return collector.finish(), references.finish()


class _FeatureCollector:
    """Sends each feature to the rank that holds its class, and keeps those that arrive here."""

    def __init__(self, plan: Plan, context: Context) -> None:
        self._ranks, self._device = context.ranks, context.device
        self._averages_views = plan.spec.classifier.views
        self._share = context.ranks.share(plan.class_layout.classes)
        self._bounds = torch.tensor(context.ranks.bounds(plan.class_layout.classes))
        photos = torch.tensor(plan.class_layout.photos, dtype=torch.int64)
        counts = torch.from_numpy(plan.class_layout.stored_features(plan.spec.ntuple.vectors))
        # Each class needs this many views of a photo. A stranger's label of -1 reads the last entry.
        self._views = torch.cat([counts // photos, torch.ones(1, dtype=torch.int64)])
        classes = slice(self._share.start, self._share.stop)
        self._photos, self._counts = photos[classes], counts[classes]
        self._features = torch.empty(int(self._counts.sum()), plan.dims, dtype=torch.float16)
        self._lengths = torch.empty(len(self._features))
        self._origins = torch.empty(len(self._features), 3, dtype=torch.int64)  # class, view, key
        self._filled = 0
        self._strangers = [self._features[:0]]

    def exchange(self, batch: Batch | None, embedder: Embedder) -> None:
        """Embeds a batch and exchanges its features. A rank with no batch left must call this with None."""
        nothing = self._features[:0].float(), self._origins[:0]
        raw, origins = self._embed(batch, embedder) if batch else nothing
        features, known = torch.nn.functional.normalize(raw).half(), origins[:, 0] != STRANGER
        self._strangers.append(features[~known])
        owners = torch.bucketize(origins[:, 0].contiguous(), self._bounds, right=True) - 1
        sent = (column[known].to(self._device) for column in (owners, features, raw.norm(dim=1), origins))
        received = self._ranks.send_to(*sent)
        arrived = slice(self._filled, self._filled + len(received[0]))
        for column, rows in zip((self._features, self._lengths, self._origins), received, strict=True):
            column[arrived] = rows.cpu()
        self._filled = arrived.stop

    def finish(self) -> ClassFeatures:
        """Returns the features sorted by class, view and key, whatever the order in which they arrived."""
        assert self._filled == len(self._features), "the people table disagrees with the shards"
        order = torch.from_numpy(np.lexsort(self._origins.numpy().T[::-1]))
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
        """Returns a feature for each view of each crop, and a row of (class, view, key) for each feature."""
        views = self._views[batch.labels]
        sources = torch.repeat_interleave(views)
        numbers = torch.arange(len(sources)) - (views.cumsum(0) - views)[sources]
        crops = batch.crops.numpy()
        if len(sources) > len(crops):
            crops = np.stack(list(map(view, crops[sources], numbers.tolist(), strict=False)))
        origins = torch.stack([batch.labels[sources], numbers, batch.keys[sources]], 1)
        return embedder(crops).cpu(), origins


class _ReferenceWriter:
    """Picks each class's reference photo out of the batches, and writes those crops to Parquet files."""

    def __init__(self, plan: Plan, rank: int) -> None:
        self._plan, self._rank = plan, rank
        self._pending: list[dict[str, object]] = []
        self._files: list[StoredFile] = []

    def keep_from(self, batch: Batch) -> None:
        labels = batch.labels.numpy()
        is_reference = (labels != STRANGER) & (self._plan.reference_keys[labels] == batch.keys.numpy())
        for number in np.flatnonzero(is_reference):
            self._pending.append({"row": labels[number], "jpeg": encode_crop(batch.crops[number].numpy())})
        if len(self._pending) >= CHUNK_ROWS // 4:
            self.finish()

    def finish(self) -> list[StoredFile]:
        if self._pending:
            path = f"{self._plan.folder}/references-{self._rank}-{len(self._files)}.parquet"
            table = pa.Table.from_pylist(self._pending, REFERENCES)
            self._files.append(write_table(self._plan.root, path, table))
            self._pending = []
        return self._files
