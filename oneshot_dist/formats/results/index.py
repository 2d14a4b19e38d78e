"""The index, which keeps a compact vector of each face so that a new gallery needs no image.

A vector is a float32 scale and then a signed byte for each dimension of the face's feature.
"""

from functools import partial

import numpy as np
import pyarrow as pa

from oneshot_dist.errors import OneShotError
from oneshot_dist.formats.results.bucket_tasks import update_buckets
from oneshot_dist.formats.results.groups import forget_groups
from oneshot_dist.formats.results.manifest import Indexing
from oneshot_dist.formats.results.parts import INDEXING_COLUMNS, only_where, read_part, write_index
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import byte_span, with_column

_SCALE_BYTES = 4


def encode_vectors(features: np.ndarray) -> pa.Array:
    """Returns the vectors of [faces, dims] features."""
    scales = (np.abs(features).max(1, keepdims=True) / 127).clip(min=1e-30).astype(np.float32)
    packed = np.hstack([scales.view(np.int8), np.rint(features / scales).astype(np.int8)])
    buffers = [None, pa.py_buffer(packed)]
    return pa.Array.from_buffers(pa.binary(packed.shape[1]), len(packed), buffers).cast(pa.binary())


def decode_vectors(vectors: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Returns the [faces, dims] features of one or more vectors, none of which may be null."""
    packed = byte_rows(vectors)
    return packed[:, _SCALE_BYTES:].view(np.int8) * packed[:, :_SCALE_BYTES].copy().view(np.float32)


def vectors_of_features(features: pa.ChunkedArray) -> pa.Array:
    """Encodes a column of features that are held as float32 bytes. A null stays null."""
    has_feature = features.is_valid().to_numpy()
    if not has_feature.any():
        return pa.nulls(len(features), pa.binary())
    vectors = encode_vectors(byte_rows(features.drop_null()).view(np.float32))
    return vectors.take(pa.array(has_feature.cumsum() - 1, mask=~has_feature))


def byte_rows(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Returns one or more byte strings of the same length as the rows of a matrix."""
    return byte_span(values).reshape(len(values), -1)


def set_indexing(results: Results, wanted: bool | None, days: float | None, embedder: str) -> None:
    """Turns the index on or off, or leaves it as it is, and drops the vectors that must no longer be kept.

    `days` of None keeps the expiry that was set before, and 0 removes it.
    """
    manifest = results.manifest
    if wanted is not None:
        manifest.indexing = (manifest.indexing or Indexing()) if wanted else None
    if days and not manifest.indexing:
        raise OneShotError(f"{results.root}: index_days is set, but these results have no index; add --index")
    if manifest.indexing and days is not None:
        manifest.indexing = Indexing(days=days or None)
    if wanted is False or manifest.embedder != embedder:
        for part in manifest.parts():
            part.index = None
    manifest.embedder = embedder

    oldest = manifest.indexing.oldest_kept() if manifest.indexing else 0
    expiring = [
        number
        for number, bucket in enumerate(manifest.buckets)
        if any(part.index and part.index.oldest < oldest for part in bucket.parts)
    ]
    if expiring or not any(part.index for part in manifest.parts()):
        forget_groups(results)
    update_buckets(results, partial(prune_index, oldest=oldest), expiring)


def prune_index(results: Results, bucket: int, oldest: float = 0) -> None:
    """Drops a bucket's vectors of faces that were tagged before `oldest`, or are replaced or gone."""
    for stored in results.part_paths(bucket):
        if (index := stored.part.index) and (index.oldest < oldest or not stored.is_current.all()):
            rows = read_part(results.root, stored.part, INDEXING_COLUMNS)
            is_recent = rows["tagged"].fill_null(0).to_numpy() >= oldest
            rows = with_column(rows, "vector", only_where(is_recent, rows["vector"]))
            write_index(results.root, stored.part, rows, stored.of_rows(stored.is_current))
