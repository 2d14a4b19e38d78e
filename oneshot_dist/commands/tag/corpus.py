"""Lists the files of a corpus in batches, from a folder, a manifest or a pattern of tars."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.manifests import BATCH, files_table, is_manifest, read_manifest, without_rows
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.media import is_tar
from oneshot_dist.files.metadata.sidecars import is_sidecar, sidecars_of
from oneshot_dist.files.photos import COMPANION, scan_folder
from oneshot_dist.files.storage import FileStatus, Location, file_statuses
from oneshot_dist.files.tars import expand_pattern

type OnSidecars = Callable[[pa.Table], None]


def list_corpus(
    corpus: Location,
    excluded: list[Location],
    unreadable: list[str] | None = None,
    on_sidecars: OnSidecars = lambda _sidecars: None,
) -> Iterator[pa.Table]:
    """Yields the corpus's files, less sidecars, hidden files and whatever is in the `excluded` folders.

    Each table has the schema `LISTED`, and the order is not fixed. The paths of subfolders that cannot
    be read are added to `unreadable`. The XMP sidecars that the listing has are passed to `on_sidecars`.
    """
    if is_tar(corpus.url):
        tars = file_statuses([corpus] if corpus.is_file() else expand_pattern(corpus))
        if missing := next((url for url, _, stamp, _ in tars if not stamp), None):
            raise OneShotError(f"{missing}: no such file")
        batches = _tables(tars)
    elif not corpus.is_file():
        batches = (
            _without_companions(files, corpus, on_sidecars)
            for files in _tables(scan_folder(corpus, unreadable))
        )
    elif is_manifest(corpus):
        batches = (_without_companions(files, corpus.parent, on_sidecars) for files in read_manifest(corpus))
    else:
        batches = _tables([corpus.status()])
        for sidecars in _tables(sidecars_of(corpus)):
            on_sidecars(sidecars)
    inside = [folder for folder in excluded if not corpus.is_within(folder)]
    for files in batches:
        for folder in inside:
            files = without_rows(files, pc.starts_with(files["path"], f"{folder}/"))
        yield files


def _without_companions(files: pa.Table, folder: Location, on_sidecars: OnSidecars) -> pa.Table:
    """Drops sidecars and hidden files. Only the path below `folder` counts, as that may be hidden itself."""
    paths, start = files["path"].cast(pa.binary()), f"{folder}/"
    if pc.all(pc.starts_with(paths, start)).as_py():
        below = pc.binary_slice(paths, len(start.encode()) - 1, 1 << 30).cast(pa.string())
    else:
        below = pc.replace_substring(files["path"], start, "/", max_replacements=1)
    is_companion = pc.match_substring_regex(below, COMPANION)
    companions = files.filter(is_companion)
    on_sidecars(companions.filter(is_sidecar(companions["path"])))
    return without_rows(files, is_companion)


def _tables(statuses: Iterable[FileStatus]) -> Iterator[pa.Table]:
    statuses = iter(statuses)
    while batch := list(islice(statuses, BATCH)):
        yield files_table(batch)
