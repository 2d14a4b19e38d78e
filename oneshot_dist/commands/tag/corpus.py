"""The files of a corpus, in batches: from a folder, a manifest, or a pattern of tars."""

from collections.abc import Iterable, Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.manifests import BATCH, FILES, is_manifest, read_manifest
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.media import is_tar
from oneshot_dist.files.photos import COMPANION, list_photos
from oneshot_dist.files.storage import FileEntry, Location, file_entries
from oneshot_dist.files.tars import expand_pattern


def list_corpus(
    corpus: Location, ours: list[Location], unreadable: list[str] | None = None
) -> Iterator[pa.Table]:
    """Leaves out sidecars, hidden files, and whatever lies in the folders `ours`.

    The paths of subfolders that cannot be read are added to `unreadable`.
    """
    if is_tar(corpus.url):
        entries = file_entries([corpus] if corpus.is_file() else expand_pattern(corpus))
        if missing := next((each.url for each in entries if not each.stamp), None):
            raise OneShotError(f"{missing}: no such file")
        batches = _tables(entries)
    elif not corpus.is_file():
        batches = _tables(list_photos(corpus, unreadable))
    elif is_manifest(corpus):
        batches = (_without_companions(files, corpus.parent) for files in read_manifest(corpus))
    else:
        batches = _tables([corpus.entry()])
    inside = [folder for folder in ours if not corpus.is_within(folder)]
    for files in batches:
        for folder in inside:
            files = files.filter(pc.invert(pc.starts_with(files["path"], f"{folder}/")))
        yield files


def _without_companions(files: pa.Table, folder: Location) -> pa.Table:
    """The manifest's own folder may well be a hidden one."""
    below = pc.replace_substring(files["path"], f"{folder}/", "/", max_replacements=1)
    return files.filter(pc.invert(pc.match_substring_regex(below, COMPANION)))


def _tables(entries: Iterable[FileEntry]) -> Iterator[pa.Table]:
    entries = iter(entries)
    while some := list(islice(entries, BATCH)):
        yield pa.table(list(zip(*some, strict=True)), schema=FILES)
