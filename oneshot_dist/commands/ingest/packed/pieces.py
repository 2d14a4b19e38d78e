"""Recognises a packed set, and cuts it into pieces that workers can read on their own."""

from collections.abc import Iterator
from typing import NamedTuple

from oneshot_dist.commands.ingest.packed.recordio import read_records
from oneshot_dist.commands.ingest.packed.sample import Sample
from oneshot_dist.commands.ingest.packed.tars import read_samples
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import FileEntry, Location, file_entries
from oneshot_dist.files.tars import TAR_SUFFIXES, expand_pattern

PIECE_BYTES = 128 << 20


class Piece(NamedTuple):
    """A range of bytes in one file of a packed set."""

    url: str
    start: int
    stop: int

    def read(self) -> Iterator[Sample | None]:
        file = Location(self.url)
        return read_records(file, self.start, self.stop) if is_recordio(file) else read_samples(file)


def is_recordio(file: Location) -> bool:
    return file.name.lower().endswith(".rec")


def find_packed(source: Location) -> list[FileEntry]:
    """Returns the files of the packed set at `source`, or an empty list if it is not a packed set."""
    if is_recordio(source) or _is_tar(source):
        files = [source] if source.is_file() else expand_pattern(source)
    elif source.is_folder():
        children = sorted((child for child in source.children() if not child.name.startswith(".")), key=str)
        recordio = list(filter(is_recordio, children))
        files = [file for file in recordio if file.name == "train.rec"] or recordio
        if len(files) > 1:
            raise OneShotError(f"{source}: holds several .rec files; name the one to ingest")
        files = files or list(filter(_is_tar, children))
    else:
        return []
    entries = file_entries(files)
    for entry in entries:
        if not entry.size:
            raise OneShotError(f"{entry.url}: {'empty' if entry.stamp else 'no such file'}")
    return entries


def cut_into_pieces(files: list[FileEntry]) -> list[Piece]:
    """Cuts RecordIO files into ranges. A tar stays whole, since it can be read only from its start."""
    pieces = []
    for url, size, _ in files:
        step = PIECE_BYTES if is_recordio(Location(url)) else size
        pieces += [Piece(url, start, min(start + step, size)) for start in range(0, size, step)]
    return pieces


def _is_tar(file: Location) -> bool:
    return file.name.lower().endswith(TAR_SUFFIXES)
