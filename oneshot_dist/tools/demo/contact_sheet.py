"""Draws a picture of tagged faces, with the name that each was given below it."""

from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

_COLUMNS, _FACE, _CAPTION, _MARGIN = 10, 96, 34, 8
_RIGHT, _MISSED, _WRONG = "#15703a", "#8a6100", "#c01c1c"


class TaggedFace(NamedTuple):
    path: str
    person: str  # empty if it was not named
    truth: str  # empty for a stranger
    score: float


def save_contact_sheet(groups: dict[str, list[TaggedFace]], file: Path) -> None:
    """Saves a picture that has a heading and a row of faces for each group."""
    heading, caption = ImageFont.load_default(16), ImageFont.load_default(13)
    band = 28 + _FACE + _CAPTION + _MARGIN
    sheet = Image.new("RGB", (_MARGIN + _COLUMNS * (_FACE + _MARGIN), len(groups) * band + 32), "white")
    draw = ImageDraw.Draw(sheet)
    for row, (title, faces) in enumerate(groups.items()):
        draw.text((_MARGIN, row * band + 6), title, "black", heading)
        for column, face in enumerate(faces[:_COLUMNS]):
            left, top = _MARGIN + column * (_FACE + _MARGIN), row * band + 28
            with Image.open(face.path) as photo:
                sheet.paste(photo.resize((_FACE, _FACE), Image.Resampling.LANCZOS), (left, top))
            colour = _RIGHT if face.person == face.truth else _WRONG if face.person else _MISSED
            text = f"{face.person or 'unknown'}\nscore {face.score:.2f}"
            draw.multiline_text((left, top + _FACE + 2), text, colour, caption, spacing=2)
    key = "Drawn faces. Green: right. Amber: a known person left unnamed. Red: a wrong name."
    draw.text((_MARGIN, len(groups) * band + 6), key, "#444444", caption)
    sheet.save(file)
