"""Lists the files of a corpus in batches, from a folder, a manifest or a pattern of tars."""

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
    corpus: Location, excluded: list[Location], unreadable: list[str] | None = None
) -> Iterator[pa.Table]:
    """Yields the corpus's files, less sidecars, hidden files and whatever is in the `excluded` folders.

    The paths of subfolders that cannot be read are added to `unreadable`.
    """
    if is_tar(corpus.url):
        entries = file_entries([corpus] if corpus.is_file() else expand_pattern(corpus))
        if missing := next((entry.url for entry in entries if not entry.stamp), None):
            raise OneShotError(f"{missing}: no such file")
        batches = _tables(entries)
    elif not corpus.is_file():
        batches = _tables(list_photos(corpus, unreadable))
    elif is_manifest(corpus):
        batches = (_without_companions(files, corpus.parent) for files in read_manifest(corpus))
    else:
        batches = _tables([corpus.entry()])
    inside = [folder for folder in excluded if not corpus.is_within(folder)]
    for files in batches:
        for folder in inside:
            files = files.filter(pc.invert(pc.starts_with(files["path"], f"{folder}/")))
        yield files


def _without_companions(files: pa.Table, folder: Location) -> pa.Table:
    """Drops sidecars and hidden files. Only the path below `folder` counts, as that may be hidden itself."""
    below = pc.replace_substring(files["path"], f"{folder}/", "/", max_replacements=1)
    return files.filter(pc.invert(pc.match_substring_regex(below, COMPANION)))


def _tables(entries: Iterable[FileEntry]) -> Iterator[pa.Table]:
    entries = iter(entries)
    while batch := list(islice(entries, BATCH)):
        yield pa.table(list(zip(*batch, strict=True)), schema=FILES)
