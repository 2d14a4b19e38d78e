"""Keeps, with each review decision, what is needed to know its face again at any path."""

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.formats.results.columns import DECIDED_FACE
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import with_column


def describe_decided_faces(results: Results, faces: pa.Table) -> None:
    """Copies `DECIDED_FACE` from these faces to the decisions about them. Format 1's decisions lack it."""
    if not len(faces):
        return
    decisions = results.decisions()
    described = faces.take(pc.index_in(decisions["face_id"], faces["face_id"]))
    for name in DECIDED_FACE:
        decisions = with_column(decisions, name, pc.coalesce(described[name], decisions[name]))
    results.manifest.decisions = results.write("decisions", decisions)
