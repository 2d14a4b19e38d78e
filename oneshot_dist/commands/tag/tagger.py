"""The first worker of each lane: files in, faces and their matches out."""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, groupby
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from oneshot_dist.commands.tag.appearances import appearances
from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.finder import WHOLE_IMAGE
from oneshot_dist.faces.recrop import recrop
from oneshot_dist.files.media import Image, is_tar, read_images
from oneshot_dist.files.video import is_video, sampled_frames
from oneshot_dist.formats.results.snapshot import DETECTIONS
from oneshot_dist.recognize.cpu_search import CpuFaceSearch, Detections, Row
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.recognize.embedder import Embedder
from oneshot_dist.recognize.gpu_search import GpuFaceSearch
from oneshot_dist.recognize.quality import face_qualities
from oneshot_dist.recognize.scoring.scorer_plan import ScorerPlan
from oneshot_dist.recognize.scoring.scorer_stage import FEATURE, Scorer

Found = tuple[list[Row], list[Tensor]]  # rows, and in their order the features of those that are faces

_FOUND = pa.schema([*DETECTIONS, ("known", pa.bool_()), ("rescored", pa.bool_())])
_READERS = 16
_GROUP_BYTES = 32 << 20


class Tagger:
    def __init__(
        self,
        resources: WorkerResources,
        scorers: ScorerPlan,
        detector_choice: DetectorChoice,
        video_rate: float,
    ) -> None:
        cv2.setNumThreads(1)
        model, self._detector_choice, self._device = scorers.model, detector_choice, resources.device
        self._manifest, self._video_rate = model.manifest, video_rate
        self._scorer = Scorer(resources, scorers, 0)
        self._embedder = Embedder.stored(model.root, model.manifest.embedder, resources)
        search = GpuFaceSearch if resources.device == "cuda" and detector_choice.detector else CpuFaceSearch
        self._search = search(detector_choice, model.manifest.crop_size, resources)
        self._readers = ThreadPoolExecutor(_READERS)
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def __call__(self, work: pa.Table) -> pa.Table:
        """`work` is files to search, or the stored rows of files to score again."""
        self._seconds.clear()
        rows, features = [], [torch.zeros(0, self._manifest.dims, device=self._device)]
        look = self._again if FEATURE in work.column_names else self._fresh
        for some_rows, some_features in look(work.to_pylist()):
            rows += some_rows
            features += some_features
        with self._timed("match"):
            is_face = np.array([row.get("face_id") is not None for row in rows], bool)
            found = self._scorer.with_matches(
                pa.Table.from_pylist(rows, _FOUND), is_face, torch.cat(features)
            )
        return found.replace_schema_metadata({"seconds": json.dumps(self._seconds)})

    def _fresh(self, files: list[Row]) -> Iterator[Found]:
        files = [file | {"detector": self._detector_choice.name, "rescored": False} for file in files]
        for group in self._groups(self._images([file for file in files if not is_video(file["path"])])):
            with self._timed("detect"):
                readable = [data for _, (_, data) in group if isinstance(data, bytes)]
                searched = iter(self._search.images(readable))
                seen = [next(searched) if isinstance(data, bytes) else data for _, (_, data) in group]
            rows = [
                row
                for (file, (member, _)), each in zip(group, seen, strict=True)
                for row in _rows(file | {"member": member}, each)
            ]
            crops = [image.crops for image in seen if isinstance(image, Detections) and len(image.crops)]
            yield rows, self._embed([row for row in rows if row.get("face_id")], crops)
        for file in files:
            if is_video(file["path"]):
                with self._timed("video"):
                    found = self._video(file)
                yield found

    def _images(self, files: list[Row]) -> Iterator[tuple[Row, Image]]:
        """Photos are all read at once, in the background; a tar is read as it is needed."""

        def read(file: Row) -> Any:
            images = read_images(file["path"], file["size"])
            return images if is_tar(file["path"]) else list(images)

        for file, images in zip(files, self._readers.map(read, files), strict=True):
            yield from ((file, image) for image in images)

    def _groups(self, images: Iterator[tuple[Row, Image]]) -> Iterator[list[tuple[Row, Image]]]:
        while True:
            group, held = [], 0
            with self._timed("read"):
                for file, image in images:
                    group.append((file, image))
                    held += len(image[1]) if isinstance(image[1], bytes) else 0
                    if len(group) == self._search.GROUP or held > _GROUP_BYTES:
                        break
            if not group:
                return
            yield group

    def _video(self, file: Row) -> Found:
        def looked_at() -> Iterator[Any]:
            for frame in sampled_frames(file["path"], self._video_rate):
                seen = self._search.frame(frame.pixels, frame.content)
                yield frame, seen, self._embedder(seen.crops) if len(seen.crops) else None

        try:
            if not self._detector_choice.detector:
                raise BadImageError("not_a_crop", "video needs a detector; add --detector yunet")
            faces = appearances(looked_at(), file, self._manifest.threshold.evidence)
        except BadImageError as error:
            return _rows(file, error), []
        features = [feature.to(self._device)[None] for _, feature in faces]
        return [row for row, _ in faces] or [file | {"status": "no_faces"}], features

    def _again(self, rows: list[Row]) -> Iterator[Found]:
        """A file that cannot be read now keeps its old rows."""

        def prepare(file: list[Row]) -> tuple[list[Row], list[np.ndarray]]:
            lacking = list(filter(_needs_crop, file))
            try:
                return file, recrop(lacking, self._manifest.crop_size) if lacking else []
            except BadImageError:
                return [], []

        with self._timed("read"):
            files = (list(file) for _, file in groupby(rows, lambda row: row["path"]))
            ready = list(self._readers.map(prepare, files))
        cropped = [row for file, _ in ready for row in file if _needs_crop(row)]
        made = chain(*self._embed(cropped, [np.stack(crops) for _, crops in ready if crops]))
        for row in cropped:
            row[FEATURE] = None  # Its new feature takes the place of any that was kept.
        for file, _ in ready:
            kept = (row[FEATURE] for row in file if row["face_id"])
            features = [
                next(made) if each is None else torch.tensor(np.frombuffer(each, np.float32)) for each in kept
            ]
            yield (
                [row | {"known": True, "rescored": True} for row in file],
                [each.to(self._device)[None] for each in features],
            )

    def _embed(self, faces: list[Row], crops: list[Any]) -> list[Tensor]:
        """Returns the features of these faces, and writes their quality into the rows that lack it."""
        if not faces:
            return []
        with self._timed("embed"):
            joined = torch.cat(list(map(torch.as_tensor, crops)))
            features = self._embedder(joined)
            if any(map(_lacks_quality, faces)):
                landmarks = np.array([face["landmarks"] for face in faces], np.float32).reshape(-1, 5, 2)
                confidences = np.array([face["detection_score"] for face in faces], np.float32)
                for face, quality in zip(faces, face_qualities(joined, landmarks, confidences), strict=True):
                    if _lacks_quality(face):
                        face["quality"] = quality
            return [features]

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[stage] += time.perf_counter() - began


def _lacks_quality(face: Row) -> bool:
    """An image that is taken whole for a face has no landmarks of its own, so it is never measured."""
    return face.get("quality") is None and face["detector"] not in WHOLE_IMAGE


def _needs_crop(row: Row) -> bool:
    """A stored face is cut out again if its feature was not kept or its quality was never measured."""
    return bool(row["face_id"]) and (row[FEATURE] is None or _lacks_quality(row))


def _rows(file: Row, seen: Detections | BadImageError) -> list[Row]:
    if isinstance(seen, BadImageError):
        return [file | {"status": seen.status, "detail": seen.detail}]
    return seen.rows(file) or [file | {"status": "no_faces"}]
