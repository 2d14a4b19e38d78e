"""The worker that crops one shard's photos and writes that shard."""

from functools import partial

import cv2
import pyarrow as pa

from oneshot_dist.commands.ingest.folder import Written, task_record
from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.batch_cropping import crop_photos
from oneshot_dist.faces.finder import FaceFinder
from oneshot_dist.files.photos import read_photo_file
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.shards.shard_set import ShardWriter
from oneshot_dist.spec.ingest import IngestSpec


class Cropper:
    def __init__(
        self, resources: WorkerResources, root: Location, spec: IngestSpec, detector: bytes | None
    ) -> None:
        cv2.setNumThreads(1)
        self._root, self._cores = root, resources.threads
        self._crop = partial(FaceFinder(detector, spec.size).enrolment_jpeg, choice=spec.face)

    def __call__(self, work: pa.Table) -> pa.Table:
        """Writes a shard for each row of `work`, which holds the shard's number and its photos."""
        for shard in work.to_pylist():
            writer, photos = ShardWriter(), shard["photos"]
            crops = crop_photos(
                photos, lambda photo: read_photo_file(photo["path"], photo["size"]), self._crop, self._cores
            )
            for photo, crop in zip(photos, crops, strict=True):
                sample = photo["key"], photo["label"], photo["path"]
                if isinstance(crop, BadImageError):
                    advice = ". Crop it, or use --face central" if crop.status == "ambiguous" else ""
                    writer.skip(*sample, crop.status, crop.detail + advice)
                else:
                    writer.add(*sample, crop)
            written = Written(shards=[writer.finish(self._root, f"{shard['number']:06d}")])
            task_record(self._root, "index", shard["number"]).write(written.to_bytes())
        return work.select(["number"])
