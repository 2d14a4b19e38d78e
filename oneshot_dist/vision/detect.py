"""YuNet face detection, at as many scales as the photo needs."""

from typing import NamedTuple

import cv2
import numpy as np

from oneshot_dist.errors import OneShotError
from oneshot_dist.vision.onnx_model import open_session, parse_onnx

MIN_CONFIDENCE = 0.7
MAX_SIDE = 2048  # larger photos are searched at this size; faces are still cut from the original

_STRIDES = (8, 16, 32)
_OUTPUTS = [f"{kind}_{stride}" for stride in _STRIDES for kind in ("cls", "obj", "bbox", "kps")]
_OVERLAP = 0.3
_LARGEST_FACE = 320  # YuNet was trained on faces of about 10 to 300 pixels
_SCALE_STEP = 4


class Faces(NamedTuple):
    boxes: np.ndarray  # [n, 4]: left, top, width, height
    landmarks: np.ndarray  # [n, 5, 2]: eyes, nose, mouth corners
    confidences: np.ndarray  # [n]

    def select(self, rows: np.ndarray | list[int]) -> "Faces":
        return Faces(self.boxes[rows], self.landmarks[rows], self.confidences[rows])


class YuNet:
    """Safe to call from several threads."""

    def __init__(self, onnx_bytes: bytes, source: str) -> None:
        model = parse_onnx(onnx_bytes, source)
        if not set(_OUTPUTS) <= {output.name for output in model.graph.output}:
            raise OneShotError(f"{source}: not a YuNet detector (2023mar layout)")
        # The file fixes 640 x 640, but the network takes any multiple of 32.
        _, _, height, width = model.graph.input[0].type.tensor_type.shape.dim
        height.dim_param, width.dim_param = "height", "width"
        del model.graph.value_info[:]
        for output in model.graph.output:
            output.type.tensor_type.ClearField("shape")
        self._input = model.graph.input[0].name
        self._session = open_session(model, source, threads=1)

    def __call__(self, photo: np.ndarray) -> Faces:
        """Faces in an RGB photo, most confident first."""
        height, width = photo.shape[:2]
        level = shrink(photo, MAX_SIDE / max(height, width))
        found = []
        while True:
            boxes, landmarks, confidences = self._candidates(level)
            scale = np.array([width / level.shape[1], height / level.shape[0]], np.float32)
            found.append((boxes * np.tile(scale, 2), landmarks * scale, confidences))
            if min(level.shape[:2]) <= _LARGEST_FACE:
                break
            level = shrink(level, 1 / _SCALE_STEP)
        faces = Faces(*(np.concatenate(column) for column in zip(*found, strict=True)))
        kept = cv2.dnn.NMSBoxes(faces.boxes.tolist(), faces.confidences.tolist(), 0, _OVERLAP)
        return faces.select(np.asarray(kept, dtype=int))

    def _candidates(self, photo: np.ndarray) -> Faces:
        height, width = photo.shape[:2]
        padded = np.zeros((1, 3, height + -height % 32, width + -width % 32), np.float32)
        padded[0, :, :height, :width] = photo.transpose(2, 0, 1)[::-1]  # YuNet takes BGR
        outputs = self._session.run(_OUTPUTS, {self._input: padded})
        found = []
        for level, stride in enumerate(_STRIDES):
            is_face, is_object, boxes, landmarks = (each[0] for each in outputs[4 * level : 4 * level + 4])
            confidences = np.sqrt(is_face * is_object)[:, 0]
            cells = np.flatnonzero(confidences >= MIN_CONFIDENCE)
            row, column = np.divmod(cells, padded.shape[3] // stride)
            origins = np.stack([column, row], axis=1).astype(np.float32)
            sizes = np.exp(boxes[cells, 2:]) * stride
            corners = (origins + boxes[cells, :2]) * stride - sizes / 2
            points = (origins[:, None] + landmarks[cells].reshape(-1, 5, 2)) * stride
            found.append((np.hstack([corners, sizes]), points, confidences[cells]))
        return Faces(*(np.concatenate(column) for column in zip(*found, strict=True)))


def shrink(photo: np.ndarray, scale: float) -> np.ndarray:
    """Averages pixels down by `scale`; never enlarges."""
    if scale >= 1:
        return photo
    height, width = photo.shape[:2]
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(photo, size, interpolation=cv2.INTER_AREA)
