"""The worker of ingest: one shard's photos in, that shard out."""

import threading
from typing import Any

import cv2
import pyarrow as pa

from oneshot_dist.commands.ingest.folder import Written, task_record
from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.finder import FaceFinder
from oneshot_dist.files.images import decode_photo, encode_crop
from oneshot_dist.files.photos import read_photo_file
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.shards.shard_set import ShardWriter
from oneshot_dist.spec import IngestSpec


class Cropper:
    def __init__(
        self, resources: WorkerResources, root: Location, spec: IngestSpec, detector: bytes | None
    ) -> None:
        cv2.setNumThreads(1)
        self._root, self._rule = root, spec.face
        # Twice as many threads as cores, so that some wait for storage while the others work.
        self._cores, self._threads = threading.Semaphore(resources.threads), 2 * resources.threads
        self._finder = FaceFinder(detector, spec.size)

    def __call__(self, work: pa.Table) -> pa.Table:
        """Each row of `work` is a shard's number and its photos."""
        for shard in work.to_pylist():
            writer = ShardWriter()
            crops = map_threaded(self._crop, shard["photos"], self._threads)
            for photo, crop in zip(shard["photos"], crops, strict=True):
                sample = photo["key"], photo["label"], photo["path"]
                if isinstance(crop, BadImageError):
                    writer.skip(*sample, crop.status, crop.detail)
                else:
                    writer.add(*sample, crop)
            written = Written(shards=[writer.finish(self._root, f"{shard['number']:06d}")])
            task_record(self._root, "index", shard["number"]).write(written.to_bytes())
        return work.select(["number"])

    def _crop(self, photo: dict[str, Any]) -> bytes | BadImageError:
        try:
            data = read_photo_file(photo["path"], photo["size"])
            with self._cores:
                return encode_crop(self._finder.enrolment_crop(decode_photo(data), self._rule))
        except BadImageError as error:
            if error.status == "ambiguous":
                return BadImageError(error.status, f"{error.detail}. Crop it, or use --face central")
            return error.with_traceback(None)  # which would hold on to the pixels
