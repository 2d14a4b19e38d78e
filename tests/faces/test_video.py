import av
import numpy as np
import pytest
from PIL import Image

from oneshot_dist.errors import BadImageError
from oneshot_dist.faces.recrop import recrop
from oneshot_dist.files import video
from oneshot_dist.files.video import sampled_frames

SHOWN = Image.fromarray(np.random.default_rng(0).integers(40, 215, (3, 4, 3), np.uint8)).resize((128, 96))


def clip(path, picture=SHOWN, aspect=1, turn=None, seconds=1):
    with av.open(path, "w") as container:
        container.metadata["title"] = "cafe-title"
        stream = container.add_stream("libx264", 10, {"qp": "4"})
        stream.cctx.width, stream.cctx.height = picture.size
        stream.cctx.sample_aspect_ratio = aspect
        if turn:
            stream.set_display_rotation(*turn)
        for _ in range(round(10 * seconds)):
            container.mux(stream.encode(av.VideoFrame.from_image(picture)))
        container.mux(stream.encode())
    return path


def assert_shown(path):
    pixels = next(sampled_frames(str(path), 2)).pixels
    assert pixels.shape == (96, 128, 3) and np.abs(pixels - np.asarray(SHOWN, float)).mean() < 3


def test_samples_are_even_and_cover_the_clip(tmp_path):
    frames = sampled_frames(str(clip(tmp_path / "a.mp4", seconds=1.3)), 2)
    assert [(frame.moment, frame.until) for frame in frames] == [(0, 0.5), (0.5, 1), (1, 1.3)]


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_turned_or_mirrored_clip_is_seen_as_a_player_shows_it(tmp_path, degrees, mirrored):
    stored = SHOWN.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirrored else SHOWN
    assert_shown(clip(tmp_path / "a.mp4", stored.rotate(-degrees, expand=True), turn=(degrees, mirrored)))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
@pytest.mark.parametrize("size", [(96, 96), (128, 64)])
def test_pixels_that_are_not_square_are_stretched(tmp_path, name, size):
    assert_shown(clip(tmp_path / name, SHOWN.resize(size), av.AVRational(128 * size[1], 96 * size[0])))


def test_a_title_that_is_not_utf_8_does_no_harm(tmp_path):
    path = clip(tmp_path / "a.mp4")
    path.write_bytes(path.read_bytes().replace(b"cafe-title", b"caf\xe9-title"))
    assert_shown(path)


def test_a_face_is_cut_again_where_pixels_decode_differently_but_not_from_another_clip(tmp_path, monkeypatch):
    path = str(clip(tmp_path / "a.mp4"))
    face = {"path": path, "member": None, "detector": "none", "landmarks": [0] * 10}
    faces = [face | {"moment": frame.moment, "content": frame.content} for frame in sampled_frames(path, 2)]
    assert len({face["content"] for face in faces}) == 2
    upright = video._upright
    monkeypatch.setattr(video, "_upright", lambda *given: upright(*given) ^ 1)  # as on another kind of CPU
    assert len(recrop(faces, 16)) == 2

    clip(path, SHOWN.rotate(180))
    with pytest.raises(BadImageError, match="has changed"):
        recrop(faces, 16)
