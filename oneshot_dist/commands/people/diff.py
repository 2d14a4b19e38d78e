"""Runs `model diff`, which shows how a new model version would change an archive's tags."""

import heapq
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from oneshot_dist.errors import BadImageError, OneShotError
from oneshot_dist.execution.progress import Bars
from oneshot_dist.faces.boxes import overlaps
from oneshot_dist.files.photos import list_photos, read_photo_file
from oneshot_dist.files.storage import FileEntry, Location, map_threaded
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.cpu_search import CpuFaceSearch
from oneshot_dist.recognize.extractor import EmbeddedFaces, FaceExtractor
from oneshot_dist.recognize.identifier import Face, Identifier


def diff(
    root: Location, corpus: Location, old: int | None, new: int | None, sample: int, detector: str | None
) -> dict[str, Any]:
    """Returns the tags that differ between two versions, on a sample that is the same every time."""
    after = Model.open(root, new)
    if not old and after.version == 1:
        raise OneShotError(f"{root}: has no earlier version to compare with")
    before = Model.open(root, old or after.version - 1)
    files = heapq.nsmallest(sample, list_photos(corpus), lambda file: zlib.crc32(file.url.encode()))
    if not files:
        raise OneShotError(f"{corpus}: no photos found")
    by_pipeline = {
        (model.manifest.embedder_id, str(model.manifest.detector)): model for model in (before, after)
    }
    extractors = [
        FaceExtractor.local(model, detector, "auto") for model in by_pipeline.values()
    ]  # usually one
    name_before, name_after = Identifier(before, "auto"), Identifier(after, "auto")
    photos, faces, changes = 0, 0, []
    for url, old_faces, new_faces in _extract(sorted(files), extractors):
        was, now = name_before(old_faces), name_after(new_faces)
        photos, faces = photos + 1, faces + len(now)
        changes += [{"path": url, **change} for change in _changes(was, now)]
    return {"from": before.version, "to": after.version, "photos": photos, "faces": faces, "changes": changes}


def _extract(
    files: list[FileEntry], extractors: list[FaceExtractor]
) -> Iterator[tuple[str, EmbeddedFaces, EmbeddedFaces]]:
    """Yields the faces that the first and the last extractor find, in each photo that both can use."""

    def read(file: FileEntry) -> bytes | BadImageError:
        try:
            return read_photo_file(file.url, file.size)
        except BadImageError as error:
            return error

    with Bars() as bars:
        for start in range(0, len(files), CpuFaceSearch.GROUP):
            group = files[start : start + CpuFaceSearch.GROUP]
            images = map_threaded(read, group)
            embedded = [extractor.embed(extractor.detect(images)) for extractor in extractors]
            for file, first, last in zip(group, embedded[0], embedded[-1], strict=True):
                if isinstance(first, EmbeddedFaces) and isinstance(last, EmbeddedFaces):
                    yield file.url, first, last
            bars.show("Comparing", start + len(group), len(files))


def _changes(was: list[Face], now: list[Face]) -> Iterator[dict[str, Any]]:
    boxes = (np.array([face[:4] for face in faces], float).reshape(-1, 4) for faces in (was, now))
    same = overlaps(*boxes) >= 0.5
    pairs: list[tuple[Any, Any]] = [(was[a], now[b]) for a, b in np.argwhere(same)]
    pairs += [(face, None) for at, face in enumerate(was) if not same[at].any()]
    pairs += [(None, face) for at, face in enumerate(now) if not same[:, at].any()]
    for first, second in pairs:
        tags = [(face.person_id, face.person) if face else (None, None) for face in (first, second)]
        if tags[0] != tags[1]:
            left, top, *_ = second or first
            yield {"left": left, "top": top, "before": tags[0][1], "after": tags[1][1]}
