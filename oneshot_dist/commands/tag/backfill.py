"""Finds old faces whose matches a newer model version may change, so that only those are scored again."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.formats.model.threshold import decide_naming
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.results.snapshot import Results, without_paths
from oneshot_dist.formats.tables import look_up, read_table, with_column

_DEVIATIONS = 3.5
_MOST_NEWCOMERS = 4096  # past this, everyone resembles one of them


class _Difference(NamedTuple):
    """What changed between an older gallery of the same training and the current one."""

    departed: pa.Array  # ids of people who were removed, or enrolled anew
    newcomer_cosines: np.ndarray | None  # each class's highest cosine with a newcomer, if there are any


class Backfill:
    def __init__(self, results: Results, model: Model) -> None:
        self._results, self._model = results, model
        self._differences: dict[str, _Difference | None] = {}

    def outdated(self, bucket: int, skipping: pa.ChunkedArray) -> pa.Table:
        """Returns all the rows of the files to score again, and marks other files' matches as current."""
        rows, current = self._results.read(bucket), self._model.manifest.gallery
        in_doubt = np.zeros(len(rows), bool)
        for gallery in set(rows["gallery"].unique().drop_null().to_pylist()) - {current}:
            in_gallery = pc.equal(rows["gallery"], gallery).fill_null(False).to_numpy()
            in_doubt[in_gallery] = self._may_change(rows.filter(in_gallery), gallery)
        is_outdated = pc.is_in(rows["path"], rows["path"].filter(in_doubt))
        holds = pc.and_not(pc.not_equal(rows["gallery"], current), is_outdated).fill_null(False)
        if pc.any(holds).as_py():
            galleries = pc.if_else(holds, current, rows["gallery"])
            self._results.replace(bucket, with_column(rows, "gallery", galleries))
        return without_paths(rows.filter(is_outdated), skipping)

    def with_embeddings(self, bucket: int, rows: pa.Table) -> pa.Table:
        """Adds the `feature` of each face that has one kept."""
        found = [pa.table({"face_id": pa.nulls(0, pa.string()), "feature": pa.nulls(0, pa.binary())})]
        for embeddings in self._results.manifest.buckets[bucket].embeddings if len(rows) else ():
            if embeddings.embedder == self._model.manifest.embedder_id:
                kept = read_table(self._results.root, embeddings.file, ["face_id", "feature"])
                found.append(kept.filter(pc.is_in(kept["face_id"], rows["face_id"])))
        kept = pa.concat_tables(found)
        return rows.append_column("feature", look_up(rows["face_id"], kept["face_id"], kept["feature"]))

    def _may_change(self, faces: pa.Table, gallery: str) -> np.ndarray:
        if gallery not in self._differences:
            self._differences[gallery] = self._compare(gallery)
        if not (difference := self._differences[gallery]):
            return np.ones(len(faces), bool)
        departed = pc.or_(
            *(pc.is_in(faces[name], difference.departed) for name in ("candidate_id", "ntuple_candidate_id"))
        )
        if difference.newcomer_cosines is None:
            return departed.to_numpy()
        manifest, scores = self._model.manifest, faces["score"].to_numpy()
        unnamed = ~decide_naming(scores, manifest.threshold.value).named
        # To take a named face, a newcomer must be as near to it as its person is. Those two then have
        # a cosine of about the score squared, give or take the scatter of what is left of each.
        least = scores**2 - _DEVIATIONS * manifest.scoring.impostor_spread * (1 - scores**2)
        classes = self._model.classes_of(faces["candidate_id"]).fill_null(0).to_numpy()
        return departed.to_numpy() | unnamed | (difference.newcomer_cosines[classes] >= least)

    def _compare(self, gallery: str) -> _Difference | None:
        """Returns how the model differs from an older gallery, or None if none of its matches can be kept."""
        model, naming = self._model, self._results.manifest.namings.get(gallery)
        if not naming or naming.training != model.manifest.id:
            return None
        old = read_table(self._results.root, naming.people)
        new = model.active_people(["person_id", "enrolment"])
        keys = [
            pc.binary_join_element_wise(people["person_id"], people["enrolment"], " ")
            for people in (old, new)
        ]
        departed = old["person_id"].filter(pc.invert(pc.is_in(*keys)))
        arrived = model.classes_of(new["person_id"].filter(pc.invert(pc.is_in(*keys[::-1])))).to_numpy()
        if len(arrived) > _MOST_NEWCOMERS:
            return None
        newcomer_cosines = (
            np.concatenate(list(self._nearest_cosines(model.centres(arrived)))) if len(arrived) else None
        )
        return _Difference(departed.combine_chunks(), newcomer_cosines)

    def _nearest_cosines(self, newcomers: np.ndarray) -> Iterator[np.ndarray]:
        for chunk in self._model.manifest.chunks:
            centres = chunk.read_file(self._model.root, "centres")[0]
            for block in np.array_split(centres, -(-len(centres) // 4096)):
                yield (block.astype(np.float32) @ newcomers.T).max(1)
