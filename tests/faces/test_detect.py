import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from oneshot_dist.errors import OneShotError
from oneshot_dist.faces.align import TEMPLATE, align, similarity
from oneshot_dist.faces.detect.cpu.detector import CpuDetector
from oneshot_dist.faces.detect.geometry import MIN_CONFIDENCE
from oneshot_dist.files.images import decode_photo
from tests.support.patterns import pooling_embedder


@pytest.fixture(scope="module")
def detect(yunet):
    return CpuDetector(yunet.read_bytes(), "yunet")


@pytest.fixture(scope="module")
def portraits(assets):
    return [
        decode_photo(file.read_bytes())
        for file in sorted((assets / "data/lfw/photos").glob("Ab*/*_0001.jpg"))
    ]


def test_detections_and_crops_are_opencvs(detect, portraits, yunet, assets):
    opencv = cv2.FaceDetectorYN.create(str(yunet), "", (250, 250), MIN_CONFIDENCE)
    aligner = cv2.FaceRecognizerSF.create(str(assets / "models/sface.onnx"), "")
    assert len(portraits) > 10
    for photo in portraits:
        expected, faces = opencv.detect(photo[..., ::-1].copy())[1], detect(photo)
        found = np.hstack([faces.boxes, faces.landmarks.reshape(-1, 10), faces.confidences[:, None]])
        np.testing.assert_allclose(found, expected, atol=0.01)
        crop = align(photo, faces.landmarks[0], 112)
        assert np.abs(crop.astype(int) - aligner.alignCrop(photo, expected[0])).mean() < 0.5


def test_faces_in_group_photos_are_found(detect, assets):
    found = 0
    for name, boxes in json.loads((assets / "data/crowds/boxes.json").read_text()).items():
        noses = detect(decode_photo((assets / "data/crowds" / name).read_bytes())).landmarks[:, 2]
        found += sum(
            ((noses > box[:2]) & (noses < box[:2] + box[2:])).all(1).any() for box in np.array(boxes)
        )
    assert found >= 42


def test_a_face_that_fills_a_large_photo_gives_the_same_crop(detect, portraits):
    small = portraits[0][30:220, 40:210]
    large = cv2.resize(small, None, fx=16, fy=16, interpolation=cv2.INTER_CUBIC)
    faces, expected = detect(large), detect(small)
    np.testing.assert_allclose(faces.boxes / 16, expected.boxes, atol=0.1 * expected.boxes[0, 2])
    crops = align(large, expected.landmarks[0] * 16 + 7.5, 112), align(small, expected.landmarks[0], 112)
    assert np.abs(crops[0].astype(int) - crops[1]).mean() < 2


def test_tiny_and_thin_images_have_no_faces(detect):
    for shape in [(1, 1, 3), (1, 9000, 3), (5000, 2, 3)]:
        assert detect(np.zeros(shape, np.uint8)).boxes.shape == (0, 4)


@given(st.floats(-3, 3), st.floats(0.1, 10), st.floats(-500, 500), st.floats(-500, 500))
def test_similarity_undoes_any_turn_zoom_and_shift(angle, zoom, across, down):
    turn = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    moved = TEMPLATE @ turn.T + [across, down]
    matrix = similarity(moved, TEMPLATE)
    np.testing.assert_allclose(moved @ matrix[:, :2].T + matrix[:, 2], TEMPLATE, atol=1e-6)


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"<html>", "not an ONNX"), (pooling_embedder(), "not a YuNet")],
    ids=["text", "embedder"],
)
def test_a_wrong_detector_file_is_named(data, cause):
    with pytest.raises(OneShotError, match=f"given.onnx: {cause}"):
        CpuDetector(data, "given.onnx")
