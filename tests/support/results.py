"""Results written directly, with no workers."""

import hashlib

import pyarrow as pa
from prometheus_client import CollectorRegistry

from oneshot_dist.commands.tag.blocks import with_stored_rows
from oneshot_dist.commands.tag.committer import Committer
from oneshot_dist.commands.tag.comparison import PENDING, SearchSettings
from oneshot_dist.commands.tag.counts import Counts
from oneshot_dist.commands.tag.part_writer import PartWriter
from oneshot_dist.commands.tag.planning import store_moves
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.columns import INDEXED_ROWS, conformed, is_among
from oneshot_dist.formats.results.compaction import compact
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.tags import NameResolver

FACE = {
    "status": "ok",
    "size": 1,
    "stamp": "",
    "ctime": 0,
    "detector": "unstated",
    "sidecars_read": "",
    "landmarks": [0.0] * 10,
    "left": 10,
    "top": 20,
    "width": 30,
    "height": 40,
    "image_width": 100,
    "image_height": 200,
    "orientation": 1,
    "ntuple_row": 0,
    "ntuple_rank_score": 0.0,
    "mlr_rank_score": 0.0,
}


def night(root, model, files, gone=(), corpus="/corpus", **face):
    """`files` gives each name its faces, as (class, score). Returns the run's number."""
    model = model if isinstance(model, Model) else Model.open(Location.of(model))
    with running(Location.of(str(root))) as run:
        results = run.results
        results.manifest.corpus = corpus
        run.adopt(model)
        rows = [
            FACE
            | {"path": f"{corpus}/{name}", "face_id": f"{name} {number}", "row": row, "score": score}
            | {"labelled_score": score}
            | {"signature": hashlib.md5(f"{name} {number} {face.get('content')}".encode()).digest()}
            | face
            for name, faces in files.items()
            for number, (row, score) in enumerate(faces)
        ]
        committer = Committer(run, model, Counts(CollectorRegistry()), 0)
        write = PartWriter(None, results.copy(), model, FACE["detector"])
        for bucket, found in results.split(pa.Table.from_pylist(rows)) if rows else ():
            listed = conformed(found.group_by(["path", "size"]).aggregate([]), PENDING).drop_columns("known")
            listed = listed.append_column("known", [is_among(listed["path"], results.paths(bucket)["path"])])
            committer.add(write(with_stored_rows(results, bucket, listed, False), [found], []))
        for bucket, paths in results.split(
            pa.table({"path": pa.array([f"{corpus}/{name}" for name in gone], pa.string())})
        ):
            paths = paths.filter(is_among(paths["path"], results.paths(bucket)["path"]))
            nothing = (
                INDEXED_ROWS.empty_table(),
                paths,
                paths[:0].rename_columns(["source"]),
                PENDING.empty_table(),
            )
            store_moves(results, bucket, *nothing, NameResolver(results), SearchSettings("", False))
        compact(results, set(results.buckets))
        run.commit()
        return results.manifest.run
