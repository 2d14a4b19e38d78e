"""Finds, in the results, the faces that people could be learnt from."""

from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.formats.results.bucket_tasks import map_buckets
from oneshot_dist.formats.results.columns import INDEXED_ROWS, as_mask, is_among, joined, run_bounds
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import NameResolver

_KEPT_COLUMNS = [
    "path", "size", "member", "content", "moment", "landmarks", "detector",
    "face_id", "quality", "vector", "person_id", "confirmed", "reviewed",
]  # fmt: skip


class Levels(NamedTuple):
    """Scores against a person's labelled photos alone."""

    sure: float  # A face that reaches this may be learnt from.
    near: float  # One that reaches this resembles the person.


class Survey(NamedTuple):
    """What the results say about each person."""

    candidates: pa.Table  # each person's best faces, best first
    tags_of_views: pa.Table  # how the faces that were learnt from are tagged now
    sure: Counter[str]  # by person, the faces that reach each level
    near: Counter[str]


def survey(results: Results, levels: Levels, view_ids: pa.ChunkedArray, most: int) -> Survey:
    """`most` is how many candidates to keep for each person."""
    in_bucket = partial(
        _survey_bucket, resolver=NameResolver(results), levels=levels, view_ids=view_ids, most=most
    )
    found = (bucket_survey for _, bucket_survey in map_buckets(results, in_bucket, results.buckets))
    whole = next(found)
    for part in found:
        whole = Survey(
            _best(pa.concat_tables([whole.candidates, part.candidates]), most),
            pa.concat_tables([whole.tags_of_views, part.tags_of_views]),
            whole.sure + part.sure,
            whole.near + part.near,
        )
    return whole


def _survey_bucket(
    results: Results,
    bucket: int,
    resolver: NameResolver,
    levels: Levels,
    view_ids: pa.ChunkedArray,
    most: int,
) -> Survey:
    rows = resolver.decide(results.read(bucket, INDEXED_ROWS.names))
    is_confirmed, is_nameable = is_among(rows["decision"], ["confirmed"]), resolver.is_nameable(rows)
    rows = rows.append_column("confirmed", [is_confirmed])
    rows = rows.append_column("reviewed", [is_among(rows["basis"], ["review"])])
    # A face that was scored before anything was learnt has only the one score.
    scores = pc.coalesce(rows["labelled_score"], rows["score"]).to_numpy()
    is_sure = is_nameable & is_among(rows["decision"], ["named"]) & (scores >= levels.sure)
    candidate_ids = resolver.current(rows["candidate_id"])

    def counted(is_counted: np.ndarray) -> Counter[str]:
        groups = candidate_ids.filter(is_counted).drop_null().value_counts().to_pylist()
        return Counter({group["values"]: group["counts"] for group in groups})

    is_candidate = (is_sure & ~as_mask(rows["never_index"])) | (is_confirmed & is_nameable)
    return Survey(
        _best(rows.select(_KEPT_COLUMNS).filter(is_candidate), most),
        rows.select(["face_id", "person_id", "confirmed"]).filter(is_among(rows["face_id"], view_ids)),
        counted(is_sure | (is_confirmed & as_mask(pc.equal(rows["person_id"], candidate_ids)))),
        counted(is_nameable & (scores >= levels.near)),
    )


def _best(faces: pa.Table, most: int) -> pa.Table:
    """Returns each person's best faces: confirmed ones first, then by quality, a folder at a time in turn."""
    best_first = [("confirmed", "descending"), ("quality", "descending"), ("face_id", "ascending")]
    faces = faces.sort_by(best_first)
    for keys in (
        ["face_id"],
        ["person_id", "path", "member"],
    ):  # Copies, and frames of one video, count once.
        faces = faces.filter(_places_among_equals(joined(*faces.select(keys).columns)) == 0)
    folders = pc.replace_substring_regex(faces["path"], r"/[^/]*$", "")
    turns = _places_among_equals(joined(faces["person_id"], faces["confirmed"], folders))
    faces = faces.append_column("turn", [turns])
    faces = faces.sort_by([("person_id", "ascending"), best_first[0], ("turn", "ascending"), *best_first[1:]])
    bounds = run_bounds(faces["person_id"])
    return faces.drop_columns("turn").filter(
        np.arange(len(faces)) - np.repeat(bounds[:-1], np.diff(bounds)) < most
    )


def _places_among_equals(keys: pa.ChunkedArray) -> np.ndarray:
    return pc.subtract(*(pc.rank(keys, tiebreaker=rule) for rule in ("first", "min"))).to_numpy()
