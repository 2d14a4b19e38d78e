"""Reads MXNet's RecordIO format, as InsightFace's data sets use it."""

import struct
from collections.abc import Iterator
from typing import IO

import numpy as np

from oneshot_dist.commands.ingest.packed.sample import Sample
from oneshot_dist.errors import BadSourceError
from oneshot_dist.files.storage import Location

_MAGIC = 0xCED7230A
_FRAME = struct.Struct("<II")  # magic; then 3 bits of kind and 29 of length
_HEADER = struct.Struct("<IfQQ")  # how many labels follow; the label if none do; two ids
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_EXACT_FLOATS = 1 << 24
_SCAN_BYTES = 1 << 20


def read_records(file: Location, start: int, stop: int) -> Iterator[Sample | None]:
    """Yields the records that begin in this range of bytes. A header, which has no image, yields None."""
    with file.open() as stream:
        offset = _first_record(stream, start, stop) if start else 0
        stream.seek(offset)
        while offset < stop:
            origin = f"{file}, byte {offset}"
            yield _unpack(_read_payload(stream, origin), origin)
            offset = stream.tell()


def count_listed(index: Location) -> int:
    """Returns how many records a .idx file lists."""
    with index.open() as lines:
        return sum(1 for line in lines if line.strip())


def _first_record(stream: IO[bytes], start: int, stop: int) -> int:
    """Returns the offset of the first record that begins in the range, or `stop` if none does.

    The writer splits any payload that holds the magic number, so at a multiple of 4 it always begins a frame.
    """
    for at in range(start + -start % 4, stop, _SCAN_BYTES):
        stream.seek(at)
        data = stream.read(_SCAN_BYTES + 4)
        words = np.frombuffer(data, "<u4", len(data) // 4)
        begins = np.flatnonzero((words[:-1] == _MAGIC) & (words[1:] >> 29 <= _FIRST))
        if len(begins):
            return at + 4 * int(begins[0])
    return stop


def _read_payload(stream: IO[bytes], origin: str) -> bytes:
    pieces: list[bytes] = []
    while True:
        magic, word = _FRAME.unpack(_read_exactly(stream, _FRAME.size, origin))
        kind, length = divmod(word, 1 << 29)
        if magic != _MAGIC or kind not in ((_MIDDLE, _LAST) if pieces else (_WHOLE, _FIRST)):
            raise BadSourceError(f"{origin}: not a RecordIO record; the file is damaged")
        pieces.append(_read_exactly(stream, length + -length % 4, origin)[:length])
        if kind in (_WHOLE, _LAST):
            return _MAGIC.to_bytes(4, "little").join(pieces)


def _read_exactly(stream: IO[bytes], size: int, origin: str) -> bytes:
    if len(data := stream.read(size)) < size:
        raise BadSourceError(f"{origin}: the file is cut short")
    return data


def _unpack(payload: bytes, origin: str) -> Sample | None:
    try:
        count, label, _, _ = _HEADER.unpack_from(payload)
        if count:
            label = struct.unpack_from(f"<{count}f", payload, _HEADER.size)[0]
    except struct.error:
        raise BadSourceError(f"{origin}: the record's header is damaged") from None
    if not (image := payload[_HEADER.size + 4 * count :]):
        return None
    if not (0 <= label < _EXACT_FLOATS and label.is_integer()):
        raise BadSourceError(
            f"{origin}: label {label:g} is out of range; float labels are whole and below {_EXACT_FLOATS:,}"
        )
    return Sample(origin, int(label), image)
