"""Runs an existing ONNX face embedder on crops."""

import hashlib

import numpy as np
import onnx
import onnx.parser

from oneshot_dist.errors import OneShotError
from oneshot_dist.faces.align import TEMPLATE_SIZE
from oneshot_dist.faces.onnx.loading import open_session, parse_onnx
from oneshot_dist.faces.onnx.pixel_formats import PIXEL_FORMATS, conventional_range, recorded_format
from oneshot_dist.files.hub import HUB_FILES

_PIXELS_PER_BATCH = 4 * 112**2  # larger batches fall out of the CPU's cache and run slower


class OnnxEmbedder:
    """Runs an embedder with ONNX Runtime.

    `pixels` names the graph's format in PIXEL_FORMATS. With "auto" it is taken from the file if the file
    tells, and is otherwise only the conventional guess, which `choose_pixel_format` can put to the test.
    """

    def __init__(self, onnx_bytes: bytes, source: str, pixels: str = "auto", threads: int = 1) -> None:
        self.source = source
        self.model = model = parse_onnx(onnx_bytes, source)
        self._input = model.graph.input[0].name
        batch, channels, height, width = (
            dimension.dim_value for dimension in model.graph.input[0].type.tensor_type.shape.dim
        )
        if channels != 3 or height != width:
            raise OneShotError(f"{source}: an embedder takes [batch, 3, size, size]")
        self.crop_size = height if height > 0 else None
        self._fixed_batch = max(batch, 0)
        self._session = open_session(model, source, threads)
        self._gives_norm = len(model.graph.output) > 1
        if self._gives_norm:
            self._keep_only_the_feature_output()
        self.pixels, self.pixels_known_from = self._pixel_format(pixels, onnx_bytes)

    def __call__(self, crops: np.ndarray, pixels: str | None = None) -> np.ndarray:
        """Turns [n, size, size, 3] RGB bytes into [n, dims]. `pixels` tries another format."""
        step = self._fixed_batch or max(1, _PIXELS_PER_BATCH // crops.shape[1] ** 2)
        outputs, features = [self.model.graph.output[0].name], []
        for start in range(0, len(crops), step):
            features += self._run(crops[start : start + step], pixels or self.pixels, outputs)
        return np.concatenate(features)

    def _run(self, crops: np.ndarray, pixels: str, outputs: list[str]) -> list[np.ndarray]:
        """Returns each of the named outputs, with a row for each crop."""
        count, size = crops.shape[:2]
        batch = np.zeros((self._fixed_batch or count, 3, size, size), np.float32)
        batch[:count] = crops.transpose(0, 3, 1, 2)
        try:
            results = self._session.run(outputs, {self._input: PIXEL_FORMATS[pixels].convert(batch)})
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise OneShotError(f"{self.source}: cannot run on {size}-pixel crops: {error}") from None
        return [np.atleast_1d(result)[:count].reshape(count, -1) for result in results]

    def _keep_only_the_feature_output(self) -> None:
        """Drops outputs of one number a face, such as the norm that AdaFace gives beside its feature."""
        outputs, size = list(self.model.graph.output), self.crop_size or TEMPLATE_SIZE
        blank = np.zeros((1, size, size, 3), np.uint8)
        results = self._run(blank, "raw", [output.name for output in outputs])
        vectors = [output for output, result in zip(outputs, results, strict=True) if result.size > 1]
        if len(vectors) != 1:
            raise OneShotError(
                f"{self.source}: an embedder has one output that is a vector, and this has {len(vectors)}"
            )
        for output in outputs:
            if output is not vectors[0]:
                self.model.graph.output.remove(output)

    def _pixel_format(self, setting: str, onnx_bytes: bytes) -> tuple[str, str | None]:
        """Returns the format's name and where it is known from, or None if it is a guess."""
        if setting != "auto":
            if setting not in PIXEL_FORMATS:
                raise OneShotError(f"{self.source}: unknown pixel format {setting}; upgrade oneshot-dist")
            return setting, "your setting"
        if recorded := recorded_format(self.model, self.source):
            return recorded, "the export that wrote it"
        if hashlib.sha256(onnx_bytes).hexdigest() == HUB_FILES["sface"].sha256:
            return "raw", "its publisher"
        # A norm beside the feature is the mark of AdaFace, which is trained on BGR.
        return conventional_range(self.model) + ("_bgr" if self._gives_norm else ""), None


def pixel_embedder(size: int) -> bytes:
    """Returns an ONNX graph whose feature is the crop itself, in grey, less its mean."""
    return onnx.parser.parse_model(f"""
        <ir_version: 7, opset_import: ["" : 13]>
        pixels (float[N, 3, {size}, {size}] crops) => (float[N, {size * size}] features) {{
            grey = ReduceMean <axes = [1]> (crops)
            mean = ReduceMean <axes = [2, 3]> (grey)
            centred = Sub (grey, mean)
            features = Flatten (centred)
        }}""").SerializeToString()
