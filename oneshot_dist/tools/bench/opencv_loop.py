"""The baseline of `bench tag`: a loop over OpenCV's detector and embedder, with one process for each core."""

import multiprocessing
import sys
from functools import cache, partial
from pathlib import Path

import cv2
import numpy as np


@cache
def _models(folder: Path) -> tuple[cv2.FaceDetectorYN, cv2.FaceRecognizerSF, np.ndarray]:
    cv2.setNumThreads(1)
    detector = cv2.FaceDetectorYN.create(str(folder / "detector.onnx"), "", (320, 320), 0.7)
    return (
        detector,
        cv2.FaceRecognizerSF.create(str(folder / "embedder.onnx"), ""),
        np.load(folder / "centres.npy"),
    )


def _name_faces(folder: Path, largest_side: int, photo: Path) -> list[int]:
    (detector, embedder, centres), image = _models(folder), cv2.imread(str(photo))
    assert image is not None
    scale = min(1, largest_side / max(image.shape))
    searched = cv2.resize(image, None, fx=scale, fy=scale) if scale < 1 else image
    detector.setInputSize(searched.shape[1::-1])
    faces = detector.detect(searched)[1]
    crops = (embedder.alignCrop(image, face / scale) for face in (() if faces is None else faces))
    return [int((centres @ embedder.feature(crop)[0]).argmax()) for crop in crops]


if __name__ == "__main__":
    home, (count, side, cores) = Path(sys.argv[1]), map(int, sys.argv[2:])
    photos = [home / f"corpus/{number}.jpg" for number in range(count)]
    # Under Python's default, the fork server, OpenCV is imported again, which would handicap this baseline.
    # Forking is safe here because OpenCV has done no work yet.
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        print(sum(map(len, pool.imap_unordered(partial(_name_faces, home, side), photos, 8))))
