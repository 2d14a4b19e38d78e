"""Runs `oneshot discover`: groups the unnamed faces in the index, and lists the most frequent first."""

from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.discover.grouping import Groups, group_vectors
from oneshot_dist.commands.discover.suggestions import suggest_names
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.spreadsheet import write_csv
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results.bucket_tasks import map_buckets
from oneshot_dist.formats.results.columns import INDEXED_ROWS, as_mask, is_among, joined, run_bounds
from oneshot_dist.formats.results.groups import save_groups
from oneshot_dist.formats.results.index import decode_vectors
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import NameResolver
from oneshot_dist.messages import notice
from oneshot_dist.spec.learn import DiscoverSpec

MOST_FACES = 10_000_000
_PLACE = ["path", "face_id", "member", "left", "top", "width", "height", "start", "end"]
_LABELS = ["caption", "persons_in_image", "region_name", "others"]
_COLUMNS = ["group", *_PLACE, "pictures", "is_duplicate", "suggested_name"]


def run(spec: DiscoverSpec) -> dict[str, Any]:
    results = Results.open(Location.of(spec.results))
    if not any(part.index for part in results.manifest.parts()):
        raise OneShotError(f"{results.root}: has no index to group faces by; run `oneshot tag` with --index")
    faces, vectors = _unnamed_faces(results)
    if len(faces):
        faces = _with_groups(faces, group_vectors(vectors), spec.min_pictures)
    else:
        faces = _with_groups(faces, Groups(np.zeros(0, int), np.zeros(0, bool), np.zeros(0)), 0)
    names = suggest_names(faces.select(["group", *_LABELS]).filter(pc.invert(faces["is_duplicate"])))

    grouped = faces.filter(faces["group"].is_valid())
    suggested = pa.array(names.values(), pa.string()).take(
        pc.index_in(grouped["group"], pa.array(names, pa.string()))
    )
    grouped = grouped.append_column("suggested_name", suggested)
    save_groups(results, grouped)
    if spec.out:
        write_csv(Location.of(spec.out), _COLUMNS, [grouped])
    bounds = run_bounds(grouped["group"])
    first_rows = grouped.select(["group", "pictures", "suggested_name", "path"]).take(bounds[:-1])
    return {
        "unnamed_faces": len(faces),
        "grouped_faces": len(grouped),
        "groups": len(first_rows),
        "most_frequent": first_rows.append_column("faces", [np.diff(bounds)])[: spec.shown].to_pylist(),
        "out": spec.out and Location.of(spec.out).url,
    }


def _unnamed_faces(results: Results) -> tuple[pa.Table, np.ndarray]:
    """Returns the unnamed faces that are clear enough to name, and their unit vectors."""
    tables, lacking = {}, 0
    in_bucket = partial(_unnamed_in_bucket, resolver=NameResolver(results))
    with closing(map_buckets(results, in_bucket, results.buckets)) as found:
        for bucket, faces in found:
            tables[bucket], lacking = (
                faces.filter(faces["vector"].is_valid()),
                lacking + faces["vector"].null_count,
            )
            if sum(map(len, tables.values())) > MOST_FACES:
                raise OneShotError(
                    f"{results.root}: has over {MOST_FACES:,} unnamed faces, which is too many to group"
                )
    if lacking:
        notice(f"warning: {lacking:,} unnamed faces are not in the index, and are left out")
    faces = pa.concat_tables(tables[bucket] for bucket in results.buckets)
    batches = [batch["vector"] for batch in faces.to_batches(100_000) if len(batch)]
    vectors = np.concatenate([_unit(decode_vectors(batch)) for batch in batches]) if batches else np.zeros(0)
    return faces.drop_columns("vector"), vectors


def _unit(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(min=1e-30)


def _unnamed_in_bucket(results: Results, bucket: int, resolver: NameResolver) -> pa.Table:
    rows = resolver.decide(results.read(bucket, INDEXED_ROWS.names))
    is_named = as_mask(rows["person_id"].is_valid())
    named = rows.filter(is_named)
    named = pa.table(
        {"image": joined(named["path"], named["member"]), "name": resolver.names(named["person_id"])}
    )
    named = named.group_by("image", use_threads=False).aggregate([("name", "list")])
    # A human took the name off a face whose region has none, so it must not come back through a group.
    is_wanted = as_mask(rows["face_id"].is_valid()) & ~is_named & ~is_among(rows["region_name"], [""])
    rows = rows.filter(is_wanted & resolver.is_nameable(rows))
    others = named["name_list"].take(pc.index_in(joined(rows["path"], rows["member"]), named["image"]))
    return rows.append_column("others", others).select([*_PLACE, *_LABELS, "vector"])


def _with_groups(faces: pa.Table, groups: Groups, min_pictures: int) -> pa.Table:
    """Sorts the faces by their group's number of pictures, and names each group after its most typical face.

    A face whose group is too small gets a null group.
    """
    # The appearances of one person in a video are one picture, however different they look.
    is_video = as_mask(faces["start"].is_valid()) & ~groups.is_duplicate
    in_videos = joined(faces["path"].filter(is_video), pa.array(groups.group[is_video]))
    is_counted = ~groups.is_duplicate
    is_counted[is_video] = pc.index_in(in_videos, in_videos).to_numpy() == np.arange(len(in_videos))
    pictures = np.bincount(groups.group, is_counted, len(faces)).astype(int)[groups.group]

    order = np.lexsort((-groups.typicality, groups.is_duplicate, groups.group, -pictures))
    faces, pictures = faces.take(order), pictures[order]
    bounds = run_bounds(pa.array(groups.group[order]))
    first_faces = pa.array(np.repeat(bounds[:-1], np.diff(bounds)), mask=pictures < min_pictures)
    group_ids = pc.utf8_slice_codeunits(faces["face_id"].take(first_faces), 0, 12)
    columns = {"group": group_ids, "pictures": [pictures], "is_duplicate": [groups.is_duplicate[order]]}
    for name, column in columns.items():
        faces = faces.append_column(name, column)
    return faces
