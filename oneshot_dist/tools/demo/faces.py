"""Draws cartoon face crops. A person is a set of traits; each photo of them has its own pose and light."""

from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from oneshot_dist.files.images import encode_crop

_CANVAS = 128


def draw_face(person: int, photo: int, size: int) -> np.ndarray:
    """Returns an RGB crop of a drawn person. The same numbers always give the same picture."""
    traits, rng = np.random.default_rng([person, 0]), np.random.default_rng([person, photo + 1])
    canvas = np.empty((_CANVAS, _CANVAS, 3), np.uint8)
    canvas[:] = rng.integers(190, 240) + rng.integers(-12, 12, 3)
    _draw_head(canvas, traits, smile=rng.uniform(2, 7))
    pose = cv2.getRotationMatrix2D((_CANVAS / 2, _CANVAS / 2), rng.uniform(-6, 6), rng.uniform(0.96, 1.04))
    pose[:, 2] = pose[:, 2] + rng.uniform(-3, 3, 2)
    posed = cv2.warpAffine(canvas, pose, (_CANVAS, _CANVAS), borderMode=cv2.BORDER_REPLICATE)
    small = cv2.resize(posed, (size, size), interpolation=cv2.INTER_AREA)
    return (small * rng.uniform(0.92, 1.08) + rng.normal(0, 3, small.shape)).clip(0, 255).astype(np.uint8)


def _draw_head(canvas: np.ndarray, traits: np.random.Generator, smile: float) -> None:
    def oval(
        x: float,
        y: float,
        across: float,
        down: float,
        colour: np.ndarray,
        arc: tuple = (0, 360),
        line: int = -1,
    ) -> None:
        centre, axes = (round(_CANVAS / 2 + x), round(y)), (round(across), round(down))
        cv2.ellipse(canvas, centre, axes, 0, arc[0], arc[1], colour.tolist(), line, cv2.LINE_AA)

    hair, shirt, iris, lips, collar = traits.uniform(0, 235, (5, 3))
    skin = np.array([250, 205, 175]) * traits.uniform(0.45, 1) + traits.uniform(-22, 5, 3)
    width, eye_gap, eye_size = traits.uniform(30, 44), traits.uniform(13, 19), traits.uniform(7, 11)
    oval(0, 58, width + traits.uniform(5, 16), traits.uniform(46, 58), hair)
    oval(0, 134, 68, 30, shirt)
    oval(0, 112, 24, 16, collar)
    oval(0, 66, width, traits.uniform(38, 46), skin)
    oval(0, traits.uniform(30, 46), width, 26, hair, (180, 360))
    beard, glasses = traits.random(2) < 0.35
    if beard:
        oval(0, 84, width * 0.85, 27, hair, (0, 180))
    for side in (-eye_gap, eye_gap):
        oval(side, 60, eye_size + 2, eye_size, np.full(3, 245))
        oval(side, 60, eye_size * 0.75, eye_size * 0.75, iris)
        if glasses:
            oval(side, 60, 14, 12, np.full(3, 20), line=3)
    oval(0, 75, traits.uniform(3, 7), 6, skin * 0.8)
    oval(0, 88, traits.uniform(11, 20), smile + 5, lips, (0, 180))


def save_faces(folder: Path, photos: Iterable[tuple[int, int]], size: int) -> list[tuple[str, int]]:
    """Draws each (person, photo) into `folder`; returns each file's name and person."""
    folder.mkdir(parents=True, exist_ok=True)
    saved = []
    for person, photo in photos:
        file = folder / f"{person:06d}-{photo}.jpg"
        jpeg = encode_crop(draw_face(person, photo, size))
        if not file.exists() or file.read_bytes() != jpeg:  # an untouched file lets a second run resume
            file.write_bytes(jpeg)
        saved.append((file.name, person))
    return saved
