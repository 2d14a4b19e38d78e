"""Samples a video's frames at even times, as a player would show them."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from oneshot_dist.errors import BadImageError
from oneshot_dist.files.images import MAX_PIXELS, content_hash
from oneshot_dist.files.photos import unreadable_recorded
from oneshot_dist.files.storage import Location

_NAME = re.compile(r"\.(mp4|m4v|mov|mkv|webm|avi|mpe?g|m?ts|m2ts|mxf|wmv|flv|ogv|3gp)$", re.IGNORECASE)
# Playlists are formats too, and would have FFmpeg open whatever files and URLs they name.
_FORMATS = {
    "format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,mxf,asf,flv,ogg",
    "protocol_whitelist": "none",
}
_HASHED_BYTES = 1 << 18
_MOST_STRETCH = 4  # Beyond this, a pixel's stated shape is a mistake.


class Frame(NamedTuple):
    moment: float  # seconds from the start
    until: float  # when the next sampled frame comes, or the video ends
    content: str
    pixels: np.ndarray


_Moments = Iterator[tuple[float, float, Callable[[], Frame]]]  # Most frames are never converted.


def is_video(url: str) -> bool:
    return bool(_NAME.search(url))


def sampled_frames(url: str, rate: float) -> Iterator[Frame]:
    held, end, due = None, 0.0, 0.0
    with _decoded(url) as frames:
        for moment, end, frame in frames:  # noqa: B007
            if moment >= due:
                if held:
                    yield held._replace(until=moment)
                held, due = frame(), (int(moment * rate + 1e-6) + 1) / rate - 5e-4
    if held:
        yield held._replace(until=end)


def frames_at(url: str, moments: set[float]) -> Iterator[Frame]:
    """Yields the frames at these moments, which an earlier `sampled_frames` must have given."""
    last = max(moments)
    with _decoded(url) as frames:
        for moment, _, frame in frames:
            if moment in moments:
                yield frame()
            if moment >= last:
                return


@contextmanager
def _decoded(url: str) -> Iterator[_Moments]:
    import av  # This takes a while, and most archives have no video.

    try:
        with unreadable_recorded(), Location(url).open() as file:
            video = _hash_of_ends(file)
            with av.open(file, "r", options=_FORMATS) as container:
                if not container.streams.video:
                    raise BadImageError("unsupported", "the file has no video stream")
                yield _timed(container, container.streams.best("video"), video)
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        raise BadImageError("corrupt", error.strerror or str(error)) from None


def _hash_of_ends(file: IO[bytes]) -> str:
    """Identifies a video by its bytes, since the pixels that FFmpeg decodes differ between kinds of CPU."""
    if not (size := file.seek(0, io.SEEK_END)):
        raise BadImageError("empty", "the file has no bytes")
    file.seek(max(0, size - _HASHED_BYTES))
    end = file.read(_HASHED_BYTES)
    file.seek(0)
    start = file.read(_HASHED_BYTES)
    file.seek(0)
    return content_hash(start + end + str(size).encode())


def _timed(container: Any, stream: Any, video: str) -> _Moments:
    if stream.cctx is None:
        raise BadImageError("unsupported", "no decoder for this video")
    aspect = float(stream.sample_aspect_ratio or 1)
    aspect = aspect if 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH else 1
    if stream.cctx.width * stream.cctx.height * max(aspect, 1 / aspect) > MAX_PIXELS:
        raise BadImageError("too_large", f"more than {MAX_PIXELS:,} pixels")

    def shown(frame: Any, moment: float) -> Frame:
        return Frame(moment, moment, content_hash(f"{video} {moment}".encode()), _upright(frame, aspect))

    step, first = 1 / float(stream.guessed_rate or 25), None
    for number, frame in enumerate(container.decode(stream)):
        time = number * step if frame.time is None else frame.time
        first = time if first is None else first
        moment = round(time - first, 3)
        yield moment, round(time - first + step, 3), partial(shown, frame, moment)


def _upright(frame: Any, aspect: float) -> np.ndarray:
    """`aspect` is a stored pixel's width over its height. One side is stretched, so no detail is lost."""
    width, height = round(frame.width * max(1, aspect)), round(frame.height / min(1, aspect))
    pixels = frame.to_ndarray(format="rgb24", width=width, height=height)
    # The matrix is read directly, because `frame.rotation` takes a mirror for a turn.
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is not None:
        (across, x_down), (y_across, down) = np.frombuffer(matrix, np.int32).reshape(3, 3)[:2, :2].tolist()
        if abs(x_down) > abs(across):
            pixels, across, down = pixels.swapaxes(0, 1), y_across, x_down
        pixels = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return np.ascontiguousarray(pixels)
