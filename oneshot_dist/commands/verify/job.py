"""Runs `oneshot verify`: measures an embedder on LFW's pairs or an InsightFace .bin file."""

from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.execution.progress import Bars
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.faces.align import TEMPLATE_SIZE
from oneshot_dist.faces.finder import read_detector
from oneshot_dist.faces.onnx.embedder import OnnxEmbedder
from oneshot_dist.faces.onnx.pixel_trial import MOST_PEOPLE, FacePair, choose_pixel_format
from oneshot_dist.faces.pairs import Pairs, read_pairs
from oneshot_dist.files.hub import HUB_FILES, read_model_file
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from oneshot_dist.messages import notice
from oneshot_dist.recognize.calibration.verification import verify
from oneshot_dist.recognize.embedder import Embedder, local_device
from oneshot_dist.spec.measure import VerifySpec

_BATCH = 512


def run(spec: VerifySpec) -> dict[str, Any]:
    resources = WorkerResources(local_device(spec.device), local_cores())
    if spec.embedder in HUB_FILES or Location.of(spec.embedder).is_file():
        return _verify_onnx_file(spec, resources)
    model = Model.open(Location.of(spec.embedder))
    if spec.embedder_pixels != "auto":
        raise OneShotError(
            f"{model.root}: a model knows its pixel format; embedder_pixels is for an ONNX file"
        )
    embedder = Embedder.stored(model.root, model.manifest.embedder, resources)
    return _measure(embedder, _read_pairs(spec, model.manifest.crop_size, model), spec)


def _verify_onnx_file(spec: VerifySpec, resources: WorkerResources) -> dict[str, Any]:
    data = read_model_file(spec.embedder, "EMBEDDER")
    onnx = OnnxEmbedder(data, spec.embedder, spec.embedder_pixels, resources.threads)
    size = onnx.crop_size or TEMPLATE_SIZE
    pairs = _read_pairs(spec, size)
    onnx.pixels = choose_pixel_format(onnx, lambda: _trial_faces(pairs.crops))
    embedder = Embedder.of_onnx(onnx, size, spec.embedder, resources.device)
    return _measure(embedder, pairs, spec) | {"embedder_pixels": onnx.pixels}


def _trial_faces(crops: np.ndarray) -> list[FacePair]:
    """Pairs some crops with their mirror images. Using the labels would flatter the measured accuracy."""
    chosen = np.random.default_rng(0).permutation(len(crops))[:MOST_PEOPLE]
    return [FacePair.of([crop]) for crop in crops[chosen]]


def _read_pairs(spec: VerifySpec, size: int, model: Model | None = None) -> Pairs:
    def detector() -> bytes | None:
        stored = model and not spec.detector and model.read_detector()
        return stored or read_detector(spec.detector or "yunet")

    notice("Reading the pairs")
    return read_pairs(spec.pairs, spec.photos, size, detector)


def _measure(embedder: Embedder, pairs: Pairs, spec: VerifySpec) -> dict[str, Any]:
    features = []
    with Bars() as bars:
        for start in range(0, len(pairs.crops), _BATCH):
            crops = pairs.crops[start : start + _BATCH]
            views = [crops, crops[:, :, ::-1].copy()] if spec.mirror else [crops]
            features.append(normalize(torch.stack([embedder(view) for view in views]).sum(0)))
            bars.show("Embedding", start + len(crops), len(pairs.crops))
    return verify(torch.cat(features).cpu().numpy(), pairs)
