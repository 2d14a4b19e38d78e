"""Does the work of `CpuFaceSearch` on a GPU, where pixels stay from JPEG decoding to aligned crops."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import torch
from torch import Tensor

from oneshot_dist.errors import BadImageError
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.align import sampling
from oneshot_dist.faces.detect.gpu import GpuDetector
from oneshot_dist.files.images import content_hash, decode_with_orientation, read_header
from oneshot_dist.nn.warp import Warp, warp
from oneshot_dist.recognize.cpu_search import Detections
from oneshot_dist.recognize.detector_choice import DetectorChoice

_DECODED_PIXELS = 256 << 20

Picture = tuple[Tensor, int]  # upright [3, height, width] bytes, and the EXIF orientation


class GpuFaceSearch:
    GROUP = 256

    def __init__(self, detector_choice: DetectorChoice, crop_size: int, resources: WorkerResources) -> None:
        assert detector_choice.detector is not None
        self._device, self._crop_size = resources.device, crop_size
        self._threads = ThreadPoolExecutor(resources.threads)
        self._detector = GpuDetector(detector_choice.detector, resources.device)

    def images(self, files: list[bytes]) -> list[Detections | BadImageError]:
        results: list[Detections | BadImageError] = []
        for group, headers in _within_memory(files):
            pictures = self._decode(group, headers)
            good = [
                (picture, data)
                for picture, data in zip(pictures, group, strict=True)
                if isinstance(picture, tuple)
            ]
            found = iter(
                self._search([picture for picture, _ in good], [content_hash(data) for _, data in good])
            )
            results += [next(found) if isinstance(picture, tuple) else picture for picture in pictures]
        return results

    def frame(self, pixels: np.ndarray, content: str) -> Detections:
        return self._search([(self._upload(pixels), 1)], [content])[0]

    def _decode(
        self, files: list[bytes], headers: list[tuple[int, int | None]]
    ) -> list[Picture | BadImageError]:
        orientations = {number: orientation for number, (_, orientation) in enumerate(headers) if orientation}
        # Hiding the EXIF block keeps the decoder from rotating a photo, so that only `_upright` does.
        jpegs = {number: files[number].replace(b"Exif\0\0", b"Hide\0\0", 1) for number in orientations}
        pictures: dict[int, Picture | BadImageError] = {
            number: (_upright(photo, orientations[number]), orientations[number])
            for number, photo in self._decode_jpegs(jpegs).items()
        }
        others = [number for number in range(len(files)) if number not in pictures]
        decoded_on_cpu = self._threads.map(self._decode_on_cpu, (files[number] for number in others))
        pictures.update(zip(others, decoded_on_cpu, strict=True))
        return [pictures[number] for number in range(len(files))]

    def _decode_jpegs(self, jpegs: dict[int, bytes]) -> dict[int, Tensor]:
        """Returns the photos that the device can decode.

        One bad file fails its whole batch, so a failed batch is halved and tried again.
        """
        from torchcodec.decoders import decode_jpeg

        try:
            photos = decode_jpeg(list(jpegs.values()), device=self._device) if jpegs else []
            return dict(zip(jpegs, photos, strict=True))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError:
            if len(jpegs) == 1:
                return {}
            items, half = list(jpegs.items()), len(jpegs) // 2
            return self._decode_jpegs(dict(items[:half])) | self._decode_jpegs(dict(items[half:]))

    def _decode_on_cpu(self, data: bytes) -> Picture | BadImageError:
        try:
            photo, orientation = decode_with_orientation(data)
        except BadImageError as error:
            return error
        return self._upload(photo), orientation

    def _upload(self, pixels: np.ndarray) -> Tensor:
        return torch.tensor(pixels, device=self._device).permute(2, 0, 1)

    def _search(self, pictures: list[Picture], contents: list[str]) -> list[Detections]:
        if not pictures:
            return []
        photos = [photo for photo, _ in pictures]
        faces, size = self._detector(photos), self._crop_size
        warps = [
            Warp(photo, cv2.invertAffineTransform(matrix), multiple)
            for photo, found in zip(photos, faces, strict=True)
            for matrix, multiple in (sampling(landmarks, size) for landmarks in found.landmarks)
        ]
        all_crops = warp(warps, size, size) if warps else photos[0].new_empty(0, size, size, 3)
        crops = all_crops.split([len(found.boxes) for found in faces])
        return [
            Detections(content, photo.shape[2], photo.shape[1], orientation, photo_faces, photo_crops)
            for (photo, orientation), content, photo_faces, photo_crops in zip(
                pictures, contents, faces, crops, strict=True
            )
        ]


def _within_memory(files: list[bytes]) -> Iterator[tuple[list[bytes], list[tuple[int, int | None]]]]:
    """Yields groups of files that fit in memory once decoded, with their sizes and orientations."""
    headers, start, group_pixels = list(map(read_header, files)), 0, 0
    for number, (pixels, _) in enumerate(headers):
        if number > start and group_pixels + pixels > _DECODED_PIXELS:
            yield files[start:number], headers[start:number]
            start, group_pixels = number, 0
        group_pixels += pixels
    yield files[start:], headers[start:]


def _upright(photo: Tensor, orientation: int) -> Tensor:
    mirrored = {2: [2], 3: [1, 2], 4: [1], 6: [2], 7: [1, 2], 8: [1]}.get(orientation)
    photo = photo.transpose(1, 2) if orientation >= 5 else photo
    return photo.flip(mirrored) if mirrored else photo
