"""The pipeline from an image's bytes to its faces' features, for `tag`, `model diff` and the API."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.detect.geometry import Faces
from oneshot_dist.faces.quality import face_spectra, recognisability
from oneshot_dist.faces.signature import face_signatures
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.cpu_search import CpuFaceSearch, Detections, Row
from oneshot_dist.recognize.detector_choice import DetectorChoice
from oneshot_dist.recognize.embedder import Embedder, local_device

if TYPE_CHECKING:
    from oneshot_dist.recognize.gpu_search import GpuFaceSearch


class EmbeddedFaces(NamedTuple):
    """The faces of one image, with a feature, a quality and a signature for every face."""

    detections: Detections
    features: Tensor  # on the embedder's device
    qualities: Sequence[float | None]  # None where the whole image was taken for a face
    signatures: Sequence[bytes]

    def rows(self, file: Row) -> list[Row]:
        """Returns a results row for every face, which starts with the fields of `file`."""
        rows = self.detections.rows(file)
        return [
            row | {"quality": quality, "signature": signature}
            for row, quality, signature in zip(rows, self.qualities, self.signatures, strict=True)
        ]


class FaceExtractor:
    """Finds and embeds faces. Model versions with the same detector and embedder can share one.

    An image that cannot be used passes through each step as a `BadImageError` in its place in the list.
    """

    def __init__(
        self,
        model: Model,
        detector_choice: DetectorChoice,
        resources: WorkerResources,
        search: type[CpuFaceSearch | GpuFaceSearch] = CpuFaceSearch,
    ) -> None:
        self._embedder = Embedder.stored(model.root, model.manifest.embedder, resources)
        self._search = search(detector_choice, model.manifest.crop_size, resources)
        self._has_detector = bool(detector_choice.detector)
        self.no_features = torch.zeros(0, model.manifest.dims, device=resources.device)

    @classmethod
    def local(cls, model: Model, detector: str | None, device: str) -> FaceExtractor:
        """Returns an extractor that uses all of this machine's cores, and detects on the CPU."""
        resources = WorkerResources(local_device(device), local_cores())
        return cls(model, DetectorChoice.choose(detector, model), resources)

    def __call__(self, image: bytes | np.ndarray, content: str = "") -> EmbeddedFaces:
        """Returns the faces in a file's bytes, or in RGB pixels whose hash is `content`."""
        detected = self.detect([image]) if isinstance(image, bytes) else [self._search.frame(image, content)]
        (faces,) = self.embed(detected)
        if isinstance(faces, BadImageError):
            raise faces
        return faces

    def detect(self, files: Sequence[bytes | BadImageError]) -> list[Detections | BadImageError]:
        """Decodes a batch of files, and finds and aligns their faces."""
        detected = iter(self._search.images([data for data in files if isinstance(data, bytes)]))
        return [next(detected) if isinstance(data, bytes) else data for data in files]

    def embed(self, images: Sequence[Detections | BadImageError]) -> list[EmbeddedFaces | BadImageError]:
        """Embeds the faces of all these images as one batch."""
        with_faces = [image for image in images if isinstance(image, Detections) and len(image.crops)]
        features, qualities, signatures = self.no_features, list[float | None](), list[bytes]()
        if with_faces:
            faces = Faces.joined([image.faces for image in with_faces])
            crops = [image.crops for image in with_faces]
            features, qualities, signatures = self.embed_crops(crops, faces if self._has_detector else None)
        counts = (len(image.crops) if isinstance(image, Detections) else 0 for image in images)
        return [
            EmbeddedFaces(image, features[start:end], qualities[start:end], signatures[start:end])
            if isinstance(image, Detections)
            else image
            for image, (start, end) in zip(images, pairwise(accumulate(counts, initial=0)), strict=True)
        ]

    def embed_crops(self, crops: list, faces: Faces | None) -> tuple[Tensor, list[float | None], list[bytes]]:
        """Returns the features, qualities and signatures of some arrays of aligned crops.

        The qualities are None unless `faces` is given.
        """
        joined = torch.cat(list(map(torch.as_tensor, crops)))
        features = self._embedder(joined)
        # Only the crops' spectra leave the device, in one transfer.
        as_floats = partial(torch.as_tensor, dtype=torch.float32, device=joined.device)
        spectra = face_spectra(joined, as_floats).cpu().numpy()
        qualities: list[float | None] = [None] * len(joined)
        if faces:
            qualities = recognisability(
                spectra, joined.shape[1], faces.landmarks, faces.confidences
            ).quality.tolist()
        return features, qualities, face_signatures(spectra)
