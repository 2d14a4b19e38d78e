"""The options of `people sync`."""

from typing import NamedTuple


class SyncSettings(NamedTuple):
    embedder: str | None = None
    detector: str | None = None
    face: str = "dominant"
    remove: bool = False
    different_person: bool = False
