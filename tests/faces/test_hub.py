"""Models by name, against a mock hub on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from huggingface_hub import constants

from oneshot_dist.faces.finder import read_detector
from oneshot_dist.faces.onnx.embedder import OnnxEmbedder
from oneshot_dist.files import hub
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.version import Model
from tests.support.commands import oneshot, refused, sets
from tests.support.patterns import pattern, pooling_embedder

SFACE = "/opencv/face_recognition_sface/resolve/main/face_recognition_sface_2021dec.onnx"
YUNET = "/opencv/face_detection_yunet/resolve/main/face_detection_yunet_2023mar.onnx"


@pytest.fixture
def files(tmp_path, monkeypatch):
    served = {}

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            data = served.get(self.path, b"")
            self.send_response(200 if data else 404)
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header("ETag", hashlib.sha256(data).hexdigest())
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(served.get(self.path, b""))

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        yield served
        server.shutdown()


@pytest.mark.acceptance
def test_a_fixed_batch_embedder_from_the_hub_on_three_workers_gives_the_same_model(
    files, gallery, tmp_path, monkeypatch
):
    files[SFACE] = pooling_embedder(batch=1)
    monkeypatch.setitem(
        hub.HUB_FILES,
        "sface",
        hub.HUB_FILES["sface"]._replace(sha256=hashlib.sha256(files[SFACE]).hexdigest()),
    )
    settings = sets(phase_two__steps=40, device="cpu")
    summary = oneshot(
        "train", gallery.shards, "--out", tmp_path / "model", "--embedder", "sface", "--workers", 3, *settings
    )
    assert summary["threshold"] == pytest.approx(gallery.trained["threshold"], abs=1e-3)
    models = [Model.open(Location.of(folder)) for folder in (tmp_path / "model", gallery.model)]
    assert [[chunk.rows for chunk in model.manifest.chunks] for model in models] == [[10, 10, 11], [15, 16]]
    three, two = (
        zip(*(chunk.read(model.root) for chunk in model.manifest.chunks), strict=True) for model in models
    )
    for found, expected in zip(three, two, strict=True):
        np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-5)


def test_the_real_detector_has_the_pinned_checksum(files, yunet):
    files[YUNET] = yunet.read_bytes()
    assert read_detector("yunet") == files[YUNET]


def test_a_file_with_another_checksum_is_refused(files, gallery, tmp_path):
    files[SFACE] = pooling_embedder()
    assert "SHA-256" in refused("train", gallery.shards, "--out", tmp_path / "model", "--embedder", "sface")


def test_a_failed_download_says_how_to_supply_the_file(files, gallery, tmp_path):
    message = refused("ingest", gallery.root / "photos", "--out", tmp_path / "shards")
    assert f"https://huggingface.co{YUNET}" in message and "--detector" in message


@pytest.mark.parametrize("batch", ["N", 1, 3])
def test_pixels_are_scaled_exactly_once(batch):
    crops = np.stack([pattern(person, 0) for person in range(7)])
    cells = crops[:, ::4, ::4].transpose(0, 3, 1, 2).reshape(7, -1) - 127.5
    np.testing.assert_allclose(OnnxEmbedder(pooling_embedder(batch), "")(crops), cells, atol=1e-4)
    np.testing.assert_allclose(
        OnnxEmbedder(pooling_embedder(batch, False), "")(crops), cells / 127.5, atol=1e-4
    )
