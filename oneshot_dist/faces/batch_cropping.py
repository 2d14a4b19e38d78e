"""Turns many labelled photos into face crops, for `ingest`, `people add` and verification pairs."""

import threading
from collections.abc import Callable, Iterable

import numpy as np

from oneshot_dist.errors import BadImageError
from oneshot_dist.files.images import decode_photo
from oneshot_dist.files.storage import map_threaded


def crop_photos[Photo, Crop](
    photos: Iterable[Photo], read: Callable[[Photo], bytes], crop: Callable[[np.ndarray], Crop], cores: int
) -> list[Crop | BadImageError]:
    """Reads, decodes and crops each photo. A photo that cannot be used gives its error in place of a crop.

    `crop` takes RGB pixels, and is usually one of `FaceFinder`'s ways of cropping the labelled face.
    """
    free_cores = threading.Semaphore(cores)

    def crop_or_error(photo: Photo) -> Crop | BadImageError:
        try:
            data = read(photo)
            with free_cores:
                return crop(decode_photo(data))
        except BadImageError as error:
            # The original's traceback would keep the pixels in memory.
            return BadImageError(error.status, error.detail)

    # There are twice as many threads as cores, so that some wait for storage while the others work.
    return map_threaded(crop_or_error, photos, 2 * cores)
