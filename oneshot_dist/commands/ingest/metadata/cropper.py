"""The worker that reads photos' metadata, and crops and embeds the faces that it names."""

import threading
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from oneshot_dist.commands.ingest.folder import SPILLS, task_record
from oneshot_dist.commands.ingest.metadata.spills import FACES, Cropped
from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.align import resize_crop
from oneshot_dist.faces.boxes import whole_pixels
from oneshot_dist.faces.finder import FaceFinder
from oneshot_dist.faces.onnx.embedder import OnnxEmbedder
from oneshot_dist.files.images import decode_crop, decode_with_orientation
from oneshot_dist.files.metadata.reader import PhotoMetadata
from oneshot_dist.files.metadata.sidecars import read_sidecars
from oneshot_dist.files.names import name_key
from oneshot_dist.files.photos import read_photo_file, unreadable_recorded
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.tables import write_table
from oneshot_dist.spec.ingest import IngestSpec

Row = dict[str, Any]


class LabelledFaceCropper:
    def __init__(
        self,
        resources: WorkerResources,
        root: Location,
        spec: IngestSpec,
        detector: bytes | None,
        embedder: bytes | None,
    ) -> None:
        cv2.setNumThreads(1)
        self._root, self._finder = root, FaceFinder(detector, spec.size)
        self._embedder = OnnxEmbedder(embedder, spec.embedder) if embedder else None
        self._threads, self._free_cores = 4 * resources.threads, threading.Semaphore(resources.threads)

    def __call__(self, work: pa.Table) -> pa.Table:
        """Writes a table of `FACES` for each row of `work`, which holds a task's number and its photos."""
        for task in work.to_pylist():
            rows = [row for found in map_threaded(self._rows, task["photos"], self._threads) for row in found]
            path, table = f"{SPILLS}/{task['number']:06d}.parquet", pa.Table.from_pylist(rows, FACES)
            record = Cropped(faces=write_table(self._root, path, table, compressed=False) if rows else None)
            task_record(self._root, SPILLS, task["number"]).write(record.to_bytes())
        return work.select(["number"])

    def _rows(self, photo: Row) -> list[Row]:
        """Returns a row for each label. Of a photo that names nobody, only the header is read."""
        path = photo["path"]
        try:
            sidecars, is_complete = read_sidecars(path, photo["sidecars"])
            if not is_complete:
                raise BadImageError("unreadable", "its sidecar cannot be read")
            with unreadable_recorded(), Location(path).open(read_ahead=False) as stream:
                metadata = PhotoMetadata.read(stream, sidecars)
            if not metadata.names_anyone():
                return []
            data = read_photo_file(path, photo["size"])
            with self._free_cores:
                rows = self._labelled_faces(metadata, *decode_with_orientation(data))
        except BadImageError as error:
            rows = [_skipped(None, error.status, error.detail)]
        return [row | {"path": path} for row in rows]

    def _labelled_faces(self, metadata: PhotoMetadata, pixels: np.ndarray, orientation: int) -> list[Row]:
        found, (height, width) = self._finder.find(pixels), pixels.shape[:2]
        image = {"image_width": width, "image_height": height, "orientation": orientation}
        boxes = whole_pixels(found.boxes, width, height).tolist()
        faces = [image | dict(zip(("left", "top", "width", "height"), box, strict=True)) for box in boxes]
        names = metadata.region_names(faces)
        in_regions = metadata.names_in_regions()
        if names == [None] and len(metadata.persons) == 1 and not in_regions:
            names = list(metadata.persons)

        rows = []
        for number, name in enumerate(names):
            if name:
                try:
                    rows.append(self._cropped(name, self._finder.jpeg_of(pixels, found.select([number]))))
                except BadImageError as error:
                    rows.append(_skipped(name, error.status, error.detail))
        placed = {name_key(name) for name in names if name}
        for name in (*in_regions, *metadata.persons):
            if name_key(name) not in placed:
                placed.add(name_key(name))
                rows.append(_unplaced(name, name in in_regions, len(faces)))
        return rows

    def _cropped(self, name: str, jpeg: bytes) -> Row:
        row: Row = {"name": name, "status": "ok", "jpeg": jpeg}
        if self._embedder:
            crop = decode_crop(jpeg)
            crop = resize_crop(crop, self._embedder.crop_size or len(crop))
            row["feature"] = self._embedder(crop[None])[0].astype(np.float32).tobytes()
        return row


def _unplaced(name: str, has_region: bool, faces: int) -> Row:
    if not faces:
        return _skipped(name, "no_faces", "no face was found")
    if has_region:
        return _skipped(name, "no_faces", "its region marks no face, is out of date, or gave way to another")
    return _skipped(
        name, "ambiguous", "no region says which face this is, and there are other names or faces"
    )


def _skipped(name: str | None, status: str, detail: str) -> Row:
    return {"name": name, "status": status, "detail": detail}
