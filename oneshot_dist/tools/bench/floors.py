"""Times the work that no command can avoid: importing its libraries, and running the two networks."""

import timeit

import numpy as np

from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.finder import FaceFinder
from oneshot_dist.files.images import decode_photo
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.recognize.embedder import Embedder
from oneshot_dist.tools.bench.process import time_python

_ARROW = "import typer, pydantic.main, pyarrow.parquet, pyarrow.compute"
_VISION = f"{_ARROW}, cv2, PIL.Image"
_STARTS = {
    "Arrow": _ARROW,
    "OpenCV": _VISION,
    "torch": f"{_VISION}, torch",
    "Ray's client": "import typer, ray.job_submission",
}


def start_seconds() -> dict[str, float]:
    """Returns how long a process takes to start and import each set of libraries."""
    return {name: min(time_python("-c", code).seconds for _ in range(2)) for name, code in _STARTS.items()}


def photo_seconds(model: Model, photo: Location) -> dict[str, float]:
    """Returns the seconds to decode and search one photo, and to embed one face.

    Both assume that the cores share the work perfectly.
    """
    size, data = model.manifest.crop_size, photo.read()
    finder, crops = FaceFinder(model.read_detector(), size), np.zeros((16, size, size, 3), np.uint8)
    embedder = Embedder.stored(model.root, model.manifest.embedder, WorkerResources("cpu", 1))
    work = {
        "search": (lambda: finder.find(decode_photo(data)), 1),
        "embed": (lambda: embedder(crops), len(crops)),
    }
    return {
        name: min(timeit.repeat(step, repeat=3, number=1)) / count / local_cores()
        for name, (step, count) in work.items()
    }
