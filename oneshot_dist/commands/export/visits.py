"""Finds, in the results, the files whose sidecars an export has to look at."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.files.metadata.regions import Face
from oneshot_dist.formats.results.changes import WAS_NAMED, Erased, erased_after, touched_rows
from oneshot_dist.formats.results.columns import without_paths
from oneshot_dist.formats.results.manifest import ResultsManifest
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import NameResolver
from oneshot_dist.formats.tables import with_column


@dataclass
class Visit:
    """A file whose sidecar may need to change."""

    path: str
    faces: list[Face] = field(default_factory=list)  # the faces that have a name
    face_ids: set[str] = field(default_factory=set)  # the file's faces, and any that lost a name


def visits(
    results: Results, since: int, videos: bool, may_have_sidecar: Callable[[str], bool]
) -> Iterator[list[Visit]]:
    """Yields, by bucket, the files that have names, have lost one, or may have come with an old sidecar."""
    resolver = NameResolver(results)
    below_corpus = partial(_below_corpus, results.manifest)
    is_video = pc.field("start").is_valid()
    is_wanted = pc.field("person").is_valid() & pc.field("member").is_null()
    is_wanted &= is_video if videos else ~is_video

    if not since:
        for notes, rows in touched_rows(results, 1, lambda notes: below_corpus(notes.filter(WAS_NAMED))):
            still_named = resolver.tags(rows).filter(is_wanted)["path"]
            lost = without_paths(notes, still_named)
            yield _visits(lost["path"].unique().to_pylist(), [], [lost, rows])
    for notes, rows in touched_rows(results, since, below_corpus):
        lost = notes.filter(WAS_NAMED)
        # A file that could not be searched may well show the people that its sidecar names.
        searched = rows.filter(pc.field("status").isin(["ok", "no_faces"]) & pc.field("member").is_null())
        named = resolver.tags(rows).filter(is_wanted)
        unnamed = without_paths(searched, named["path"])["path"]
        paths = [*lost["path"].to_pylist(), *filter(may_have_sidecar, unnamed.unique().to_pylist())]
        yield _visits(paths, named.to_pylist(), [lost, rows])


def erased_people(results: Results, since: int) -> Erased:
    """Returns the people whom the results once named and no longer know, if one lost a tag after `since`."""

    recent = erased_after(results, since)
    return erased_after(results, 0) if since and recent.person_ids else recent


def _below_corpus(manifest: ResultsManifest, notes: pa.Table) -> pa.Table:
    """Moves paths from a corpus's former folders to its present one, since they have the same sidecars."""
    paths, corpus = notes["path"], f"{manifest.corpus}/"
    for folder in manifest.former_corpora:
        is_former = pc.and_not(pc.starts_with(paths, f"{folder}/"), pc.starts_with(paths, corpus))
        paths = pc.if_else(
            is_former, pc.replace_substring(paths, f"{folder}/", corpus, max_replacements=1), paths
        )
    return with_column(notes, "path", paths)


def _visits(paths: list[str], named: list[Face], tables: list[pa.Table]) -> list[Visit]:
    by_path = {path: Visit(path) for path in [*paths, *(face["path"] for face in named)]}
    for face in named:
        by_path[face["path"]].faces.append(face)
    for table in tables:
        for path, face_id in zip(table["path"].to_pylist(), table["face_id"].to_pylist(), strict=True):
            if face_id and path in by_path:
                by_path[path].face_ids.add(face_id)
    return list(by_path.values())
