"""Writes WebVTT subtitles, with a cue for each appearance of a named person."""

import html
from collections.abc import Container
from typing import Any

_HEADER = "WEBVTT\n\nNOTE Written by oneshot-dist, which replaces this file.\n"


def is_ours(existing: bytes) -> bool:
    return existing.startswith(_HEADER.encode())


def without_faces(existing: bytes, face_ids: Container[str]) -> bytes | None:
    """Returns one of this program's files without the cues of those faces, or None if no cue is left."""
    cues = existing.decode().removeprefix(_HEADER).strip("\n").split("\n\n")
    kept = [f"\n{cue}\n" for cue in cues if cue and cue.partition("\n")[0] not in face_ids]
    return (_HEADER + "".join(kept)).encode() if kept else None


def updated(existing: bytes | None, faces: list[dict[str, Any]]) -> bytes:
    """Returns the subtitles for these faces. Raises ValueError if the existing file is someone else's."""
    if existing and not is_ours(existing):
        raise ValueError("holds someone else's subtitles")
    cues = (
        f"\n{face['face_id']}\n{_clock(face['start'])} --> {_clock(face['end'])}\n"
        f"{html.escape(' '.join(face['person'].split()), quote=False)}\n"
        for face in sorted(faces, key=lambda face: (face["start"], face["end"]))
    )
    return (_HEADER + "".join(cues)).encode()


def _clock(seconds: float) -> str:
    minutes, thousandths = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{thousandths / 1000:06.3f}"
