"""Defines the sample that the readers of packed sets yield."""

from typing import NamedTuple


class Sample(NamedTuple):
    origin: str  # the file, and where in it
    label: int
    image: bytes
