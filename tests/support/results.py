"""Results written directly, with no workers."""

import pyarrow as pa
from prometheus_client import CollectorRegistry

from oneshot_dist.commands.tag.counts import Counts
from oneshot_dist.commands.tag.result_writer import ResultWriter
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.run import running

FACE = {
    "status": "ok",
    "size": 1,
    "stamp": "",
    "detector": "unstated",
    "left": 10,
    "top": 20,
    "width": 30,
    "height": 40,
    "image_width": 100,
    "image_height": 200,
    "orientation": 1,
    "ntuple_row": 0,
    "ntuple_rank_score": 0.0,
    "known": True,
}


def night(root, model, files, gone=(), corpus="/corpus", **face):
    """`files` gives each name its faces, as (class, score). Returns the run's number."""
    model = model if isinstance(model, Model) else Model.open(Location.of(model))
    with running(Location.of(str(root))) as run:
        run.results.manifest.corpus = corpus
        run.adopt(model)
        writer = ResultWriter(run, model, Counts(CollectorRegistry()), 0, None)
        rows = [
            FACE
            | {"path": f"{corpus}/{name}", "face_id": f"{name} {number}", "row": row, "score": score}
            | face
            for name, faces in files.items()
            for number, (row, score) in enumerate(faces)
        ]
        writer.add(pa.Table.from_pylist(rows) if rows else None)
        writer.retract(pa.array([f"{corpus}/{name}" for name in gone], pa.string()))
        return run.results.manifest.run
