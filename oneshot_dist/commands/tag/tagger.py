"""Defines the worker that reads files, and finds and scores their faces.

If the people are split over several workers, this one holds the first share of them.
"""

import json
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import groupby, pairwise
from typing import Any

import cv2
import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from oneshot_dist.commands.tag.appearances import appearances
from oneshot_dist.commands.tag.blocks import stored_rows
from oneshot_dist.commands.tag.file_labels import add_labels, mark_as_read, read_photo_metadata
from oneshot_dist.commands.tag.queue import file_weights
from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.detect.geometry import Faces
from oneshot_dist.faces.finder import WHOLE_IMAGE
from oneshot_dist.faces.recrop import recrop
from oneshot_dist.files.media import Image, file_hash, is_tar, read_images
from oneshot_dist.files.metadata.reader import PhotoMetadata
from oneshot_dist.files.video import is_video, sampled_frames
from oneshot_dist.formats.results.columns import DETECTIONS, LISTED, run_bounds
from oneshot_dist.formats.results.index import decode_vectors
from oneshot_dist.recognize.cpu_search import CpuFaceSearch, Row
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.recognize.extractor import EmbeddedFaces, FaceExtractor
from oneshot_dist.recognize.gpu_search import GpuFaceSearch
from oneshot_dist.recognize.scoring.scorer_plan import ScorerPlan
from oneshot_dist.recognize.scoring.scorer_stage import Scorer

Found = tuple[list[Row], list[Tensor]]  # rows, and in their order the features of those that are faces

_FILES_A_PASS = 256  # A block may hold more files than fit in memory.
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
        search = GpuFaceSearch if resources.device == "cuda" and detector_choice.detector else CpuFaceSearch
        self._extractor = FaceExtractor(model, detector_choice, resources, search)
        self._group_size = search.GROUP
        self._readers = ThreadPoolExecutor(_READERS)
        self._seconds: defaultdict[str, float] = defaultdict(float)

    def __call__(self, work: pa.Table) -> pa.Table:
        """Returns the result rows for `work`, a block of files to search or to score again."""
        self._seconds.clear()
        rows, features = [], [self._extractor.no_features]
        for files in _passes(work):
            if files["rescored"][0].as_py():
                found_by_file = self._rescore(stored_rows(files).to_pylist())
            else:
                found_by_file = self._search_files(files.select(LISTED.names).to_pylist())
            for new_rows, new_features in found_by_file:
                rows += new_rows
                features += new_features
        with self._timed("match"):
            is_face = np.array([row.get("face_id") is not None for row in rows], bool)
            table = pa.Table.from_pylist(rows, DETECTIONS)
            found = self._scorer.with_matches(table, is_face, torch.cat(features))
        return found.replace_schema_metadata({"seconds": json.dumps(self._seconds)})

    def _search_files(self, files: list[Row]) -> Iterator[Found]:
        files = [file | {"detector": self._detector_choice.name} for file in files]
        for file in files:
            mark_as_read(file)
        for group in self._groups(self._images([file for file in files if not is_video(file["path"])])):
            with self._timed("detect"):
                detected = self._extractor.detect([data for _, (_, data) in group])
            with self._timed("embed"):
                embedded = self._extractor.embed(detected)
            for (file, (member, data)), faces in zip(group, embedded, strict=True):
                if isinstance(faces, EmbeddedFaces) and member is None:
                    file["file_hash"] = faces.detections.content
                metadata = file.pop("metadata", None)
                rows, features = _found(file | {"member": member}, faces)
                if isinstance(faces, EmbeddedFaces) and isinstance(data, bytes):
                    add_labels(rows, metadata or PhotoMetadata.read(data, []))
                yield rows, features
        for file in files:
            if is_video(file["path"]):
                with self._timed("video"):
                    found = self._video(file | {"file_hash": file_hash(file["path"])})
                yield found

    def _images(self, files: list[Row]) -> Iterator[tuple[Row, Image]]:
        """Yields the files' images. Photos are all read at once in the background, and a tar as needed."""

        def read(file: Row) -> Any:
            images = read_images(file["path"], file["size"])
            if not is_tar(file["path"]):
                ((_, data),) = photo = list(images)
                if isinstance(data, bytes):  # Its sidecars are read here, so that the search never waits.
                    file["metadata"] = read_photo_metadata(file, data)
                return photo
            file["file_hash"] = file_hash(file["path"])
            return images

        for file, images in zip(files, self._readers.map(read, files), strict=True):
            yield from ((file, image) for image in images)

    def _groups(self, images: Iterator[tuple[Row, Image]]) -> Iterator[list[tuple[Row, Image]]]:
        while True:
            group, group_bytes = [], 0
            with self._timed("read"):
                for file, image in images:
                    group.append((file, image))
                    group_bytes += len(image[1]) if isinstance(image[1], bytes) else 0
                    if len(group) == self._group_size or group_bytes > _GROUP_BYTES:
                        break
            if not group:
                return
            yield group

    def _video(self, file: Row) -> Found:
        try:
            if not self._detector_choice.detector:
                raise BadImageError("not_a_crop", "video needs a detector; add --detector yunet")
            frames = sampled_frames(file["path"], self._video_rate)
            embedded = ((frame, self._extractor(frame.pixels, frame.content)) for frame in frames)
            faces = appearances(embedded, file, self._manifest.threshold.evidence)
        except BadImageError as error:
            return _found(file, error)
        features = [feature.to(self._device)[None] for _, feature in faces]
        return [row for row, _ in faces] or [file | {"status": "no_faces"}], features

    def _rescore(self, rows: list[Row]) -> Iterator[Found]:
        """Yields stored rows with their features. A file that cannot be read now keeps its old rows."""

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
        new_features = iter(self._embed(cropped, [np.stack(crops) for _, crops in ready if crops]))
        for row in cropped:
            row["vector"] = None  # Its new feature takes the place of any that was kept.
        vectors = [row["vector"] for file, _ in ready for row in file if row["vector"]]
        kept_features = iter(torch.from_numpy(decode_vectors(pa.array(vectors))) if vectors else ())
        for file, _ in ready:
            features = [
                next(kept_features if row["vector"] else new_features) for row in file if row["face_id"]
            ]
            yield file, [feature.to(self._device)[None] for feature in features]

    def _embed(self, faces: list[Row], crops: list[np.ndarray]) -> Tensor:
        """Returns the features of these faces, and fills in any quality or signature that they lack."""
        if not faces:
            return self._extractor.no_features
        with self._timed("embed"):
            unmeasured = _stored_faces(faces) if any(map(_lacks_quality, faces)) else None
            features, qualities, signatures = self._extractor.embed_crops(crops, unmeasured)
        for face, quality, signature in zip(faces, qualities, signatures, strict=True):
            face["signature"] = face["signature"] or signature
            if _lacks_quality(face):
                face["quality"] = quality
        return features

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self._seconds[stage] += time.perf_counter() - began


def _passes(block: pa.Table) -> list[pa.Table]:
    """Cuts a block into as many files as may be read at once."""
    bounds = run_bounds(pa.array((file_weights(block).cumsum() - 1) // _FILES_A_PASS))
    return [block[start:end] for start, end in pairwise(bounds)]


def _stored_faces(rows: list[Row]) -> Faces:
    boxes = [[row[name] for name in ("left", "top", "width", "height")] for row in rows]
    landmarks = np.array([row["landmarks"] for row in rows], np.float32).reshape(-1, 5, 2)
    return Faces(np.array(boxes), landmarks, np.array([row["detection_score"] for row in rows], np.float32))


def _lacks_quality(face: Row) -> bool:
    """Returns whether a face is yet to be measured.

    An image that was taken whole for a face has no detected landmarks, so it is never measured.
    """
    return face.get("quality") is None and face["detector"] not in WHOLE_IMAGE


def _needs_crop(row: Row) -> bool:
    """Returns whether a stored face must be cropped again, for lack of its feature or its quality."""
    return bool(row["face_id"]) and (row["vector"] is None or _lacks_quality(row))


def _found(file: Row, faces: EmbeddedFaces | BadImageError) -> Found:
    """Returns an image's rows and features. An image without faces gets one row that says why."""
    if isinstance(faces, BadImageError):
        return [file | {"status": faces.status, "detail": faces.detail}], []
    return faces.rows(file) or [file | {"status": "no_faces"}], [faces.features]
