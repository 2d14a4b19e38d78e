"""The Ray Data worker of tag: files in, rows of results out."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from oneshot_dist.errors import BadImageError
from oneshot_dist.recognize.recognizer import Recognizer
from oneshot_dist.runtime import Seat
from oneshot_dist.store.model import Model
from oneshot_dist.store.results import ROWS
from oneshot_dist.vision.decode import decode_photo
from oneshot_dist.vision.finder import FaceFinder
from oneshot_dist.vision.photos import read_photo_file

Row = dict[str, Any]


class Tagger:
    def __init__(self, seat: Seat, model: Model, detector: bytes | None) -> None:
        cv2.setNumThreads(1)
        self._finder = FaceFinder(detector, model.manifest.crop_size)
        self._recognizer = Recognizer(model, seat)
        self._person_ids = model.people(["person_id"])["person_id"]
        self._threads = ThreadPoolExecutor(seat.threads + 1)  # one more, to wait on storage

    def __call__(self, files: pa.Table) -> pa.Table:
        found = [face for faces in self._threads.map(self._detect, files.to_pylist()) for face in faces]
        faces = [row for row, crop in found if crop is not None]
        if faces:
            matches = self._recognizer(np.stack([crop for _, crop in found if crop is not None]))
            columns = {
                "candidate_id": self._person_ids.take(matches.row.numpy()).to_pylist(),
                "score": matches.score.tolist(),
                "ntuple_candidate_id": self._person_ids.take(matches.ntuple_row.numpy()).to_pylist(),
                "ntuple_score": matches.ntuple_score.tolist(),
            }
            for number, row in enumerate(faces):
                row.update({name: values[number] for name, values in columns.items()})
        return pa.Table.from_pylist([row for row, _ in found], ROWS)

    def _detect(self, file: Row) -> list[tuple[Row, np.ndarray | None]]:
        try:
            data = read_photo_file(file["path"], file["size"])
            photo = decode_photo(data)
        except BadImageError as error:
            return [(file | {"status": error.status, "detail": error.detail}, None)]
        content = hashlib.sha256(data).hexdigest()
        faces: list[tuple[Row, np.ndarray | None]] = []
        for box, landmarks, confidence in zip(*self._finder.find(photo), strict=True):
            place = _whole_pixels(box, photo)
            face = {
                "status": "ok",
                "face_id": hashlib.sha256(
                    f"{content} {list(place.values())} {file['path']}".encode()
                ).hexdigest()[:24],
                "landmarks": landmarks.ravel().tolist(),
                "detection_score": float(confidence),
            }
            faces.append((file | place | face, self._finder.crop(photo, landmarks)))
        return faces or [(file | {"status": "no_faces"}, None)]


def _whole_pixels(box: np.ndarray, photo: np.ndarray) -> dict[str, int]:
    """The part of the box that lies inside the photo."""
    corners = np.clip([box[:2], box[:2] + box[2:]], 0, photo.shape[1::-1]).round().astype(int)
    (left, top), (right, bottom) = corners.tolist()
    return {"left": left, "top": top, "width": right - left, "height": bottom - top}
