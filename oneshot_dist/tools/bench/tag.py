"""`bench tag`: the whole command, start-up included, beside a loop over OpenCV with the same models."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from oneshot_dist.commands.train.stored_settings import network_shape
from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.faces.align import TEMPLATE_SIZE
from oneshot_dist.faces.detect.geometry import MAX_SIDE
from oneshot_dist.files.images import decode_photo
from oneshot_dist.files.labelled_photos import list_source
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.nn.to_onnx import export_network
from oneshot_dist.recognize.embedder import build_network
from oneshot_dist.spec.train import Network
from oneshot_dist.tools.bench.large_model import with_random_people
from oneshot_dist.tools.bench.measure import describe, pick_device
from oneshot_dist.tools.bench.process import time_oneshot, time_python

_PORTRAITS = 100
_LOOP_PHOTOS = 5000  # enough for the baseline to reach its pace
_DISTINCT_PHOTOS = 200  # the others are links to these


def compare(
    portraits: str, photos: int, sizes: str, people: int, detector: str, embedder: str, device: str
) -> dict[str, Any]:
    place = pick_device(device)
    if not re.fullmatch(r"\d{3,5}x\d{3,5}(,\d{3,5}x\d{3,5})*", sizes):
        raise OneShotError(f"--sizes {sizes}: expected such as 1024x768,4000x3000")
    shapes = [tuple(map(int, size.split("x"))) for size in sizes.split(",")]
    first_photos = {name: file.url for file, name in reversed(list_source(Location.of(portraits)).photos)}
    faces = [Location(url).read() for url in list(first_photos.values())[:_PORTRAITS]]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_corpus(folder / "corpus", list(map(decode_photo, faces)), photos, shapes)
        _write_models(folder, faces, people, detector, embedder)
        few = min(photos, _LOOP_PHOTOS)
        loop = time_python(
            "-m", f"{__package__}.opencv_loop", folder, few, MAX_SIDE, local_cores(), OMP_NUM_THREADS="1"
        )
        ours = time_oneshot(
            "tag",
            folder / "model",
            folder / "corpus",
            "--out",
            folder / "results",
            f"--set=device={place.type}",
        )
        metrics = (folder / "results/metrics.prom").read_text()
    speed, baseline_speed = photos / ours.seconds, few / loop.seconds
    stages = re.findall(r'stage_seconds_total\{stage="(\w+)"\} (\S+)', metrics)
    return {
        "unit": "photos a second",
        "ours": round(speed, 2),
        "baseline": round(baseline_speed, 2),
        "ratio": round(speed / baseline_speed, 2),
        "faces_a_photo": {"ours": ours.printed["faces"] / photos, "baseline": loop.printed / few},
        "milliseconds_a_photo": {stage: round(1000 * float(spent) / photos, 2) for stage, spent in stages},
        "device": describe(place),
    }


def _write_corpus(folder: Path, faces: list[np.ndarray], photos: int, shapes: list[tuple[int, ...]]) -> None:
    folder.mkdir()
    rng, distinct = np.random.default_rng(0), _DISTINCT_PHOTOS // len(shapes) * len(shapes)
    for number in range(photos):
        if number >= distinct:
            os.link(folder / f"{number % distinct}.jpg", folder / f"{number}.jpg")
            continue
        width, height = shapes[number % len(shapes)]
        # The background is blotches with a grain, so that the file is about as large as a camera's.
        photo = cv2.resize(rng.integers(30, 220, (12, 16, 3), np.uint8), (width, height))
        photo += rng.integers(0, 16, (height, width, 1), np.uint8)
        side = min(width // 3, height // 2)
        for left in (width // 9, width * 5 // 9):
            photo[side // 2 : side // 2 + side, left : left + side] = cv2.resize(
                faces[rng.integers(len(faces))], (side, side)
            )
        cv2.imwrite(str(folder / f"{number}.jpg"), photo[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 90])


def _write_models(folder: Path, faces: list[bytes], people: int, detector: str, embedder: str) -> None:
    root = Location.of(folder)
    for number, face in enumerate(faces):
        (root / f"people/{number}/photo").write(face)
    if embedder == "iresnet34":  # random weights are as fast as any
        network = build_network(network_shape(Network(architecture="iresnet34")), TEMPLATE_SIZE)
        (root / "random.onnx").write(export_network(network, TEMPLATE_SIZE))
        embedder = (root / "random.onnx").url
    time_oneshot("ingest", root / "people", "--out", root / "shards", "--detector", detector)
    time_oneshot("train", root / "shards", "--out", root / "small", "--embedder", embedder)
    model = with_random_people(Model.open(root / "small"), root / "model", people)
    (root / "detector.onnx").write(model.read_detector() or b"")
    (root / "embedder.onnx").write(model.manifest.embedder.file.read(model.root))
    np.save(folder / "centres.npy", model.centres(np.arange(model.classes)))
