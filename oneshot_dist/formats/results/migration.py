"""Brings results of format 1 to format 2. Readers take either, and the first writer migrates them."""

import time

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.formats.results.bucket_tasks import map_buckets
from oneshot_dist.formats.results.changes import erased_after
from oneshot_dist.formats.results.columns import DECIDED_FACE, is_among
from oneshot_dist.formats.results.decisions import describe_decided_faces
from oneshot_dist.formats.results.index import vectors_of_features
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import look_up, read_table, with_column
from oneshot_dist.messages import notice

_EMBEDDINGS = pa.schema({"face_id": pa.string(), "feature": pa.binary(), "made": pa.float64()})


def needs_migration(results: Results) -> bool:
    manifest = results.manifest
    return any(not part.paths for part in manifest.parts()) or any(
        bucket.embeddings for bucket in manifest.buckets
    )


def migrate(results: Results) -> None:
    """Rewrites every bucket. Face ids, decisions and the feed's run numbers stay as they are."""
    notice(f"{results.root}: moving these results to format 2, which earlier releases cannot read.")
    manifest, decisions = results.manifest, results.decisions()
    if kept := [embeddings for bucket in manifest.buckets for embeddings in bucket.embeddings]:
        manifest.embedder = max(kept, key=lambda embeddings: embeddings.made).embedder
    face_ids = decisions["face_id"], list(erased_after(results, 0).face_ids)
    migrated = map_buckets(results, _migrate_bucket, results.buckets, lambda _: face_ids)
    describe_decided_faces(results, pa.concat_tables(decided for _, decided in migrated))
    for changes in manifest.changes:
        changes.made = time.time()  # Their age is unknown, so consumers get the whole period from now.


def _migrate_bucket(
    results: Results, bucket: int, decided_ids: pa.ChunkedArray, erased_ids: list[str]
) -> pa.Table:
    """Returns the bucket's faces that have decisions. `erased_ids` are faces that named someone erased."""
    stored, rows = results.manifest.buckets[bucket], results.read(bucket)
    tables = [_EMBEDDINGS.empty_table()]
    for embeddings in stored.embeddings:
        if embeddings.embedder == results.manifest.embedder:
            faces = read_table(results.root, embeddings.file, ["face_id", "feature"])
            tables.append(faces.append_column("made", pa.repeat(embeddings.made, len(faces))))
    kept = pa.concat_tables(tables)
    made, features = (look_up(rows["face_id"], kept["face_id"], kept[name]) for name in ("made", "feature"))

    # Format 1 hashed images, not files, which is the same thing only for a photo.
    is_photo = pc.and_(rows["member"].is_null(), rows["moment"].is_null())
    rows = with_column(rows, "file_hash", pc.if_else(is_photo, rows["content"], None))
    rows = with_column(rows, "ctime", pa.repeat(0, len(rows)))
    rows = with_column(rows, "never_index", pa.array(is_among(rows["face_id"], erased_ids)))
    rows = with_column(rows, "tagged", made.fill_null(0))
    results.replace(bucket, rows.append_column("vector", vectors_of_features(features)))
    stored.embeddings = []
    return rows.select(DECIDED_FACE).filter(is_among(rows["face_id"], decided_ids))
