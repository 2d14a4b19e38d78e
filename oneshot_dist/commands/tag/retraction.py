"""Decides which of the files that a listing lacks are gone, and which are only out of reach."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.manifests import FILES, is_manifest
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.media import is_tar
from oneshot_dist.files.photos import is_photo_name
from oneshot_dist.files.storage import Location
from oneshot_dist.messages import notice
from oneshot_dist.spec.tag import TagSpec

_FEW_REMOVED = 1000
_FOLDERS_NAMED = 20


class Retractions:
    """Collects the known files that a run's listing lacks, a bucket at a time."""

    def __init__(self, spec: TagSpec, unreadable_folders: list[str]) -> None:
        self._mode, self._corpus = spec.retract, Location.of(spec.corpus)
        self._unreadable_folders = unreadable_folders
        is_file = self._corpus.is_file()
        self._is_folder = not is_file and not is_tar(self._corpus.url)
        # A single file, a tar or a pattern of tars says nothing about any other file.
        self._lists_everything = self._is_folder or (is_file and is_manifest(self._corpus))
        self._unlisted: list[pa.Table] = []
        self._known_files = 0
        self.kept = 0  # the unlisted files that keep their tags because they are out of reach

    def add(self, rows: pa.Table, listed_paths: pa.ChunkedArray) -> None:
        """Compares a bucket's stored rows with the paths that are listed for that bucket."""
        if self._mode == "never" or not self._lists_everything:
            return
        if self._is_folder and self._mode == "auto":
            rows = rows.filter(_is_below(rows["path"], self._corpus.url))
        self._known_files += len(rows["path"].unique())
        rows = rows.filter(pc.invert(pc.is_in(rows["path"], listed_paths)))
        unlisted = rows.select(FILES.names).take(pc.index_in(rows["path"].unique(), rows["path"]))
        for folder in self._unreadable_folders if len(unlisted) else ():
            is_hidden = pc.or_(_is_below(unlisted["path"], folder), pc.equal(unlisted["path"], folder))
            self.kept += pc.sum(is_hidden, min_count=0).as_py()
            unlisted = unlisted.filter(pc.invert(is_hidden))
        self._unlisted.append(unlisted)

    def gone(self, pending: Iterable[pa.Table]) -> list[pa.Array]:
        """Returns the paths to retract, by bucket. `pending` are the files that the run has to score."""
        if self._mode == "auto":
            if not self._is_folder:  # A manifest that lacks most files is probably the wrong one.
                self._require_few_gone()
            self._keep_unmounted(pending)
            self._require_few_gone()
        return [files["path"].combine_chunks() for files in self._unlisted]

    def _keep_unmounted(self, pending: Iterable[pa.Table]) -> None:
        """Keeps the files of folders that are empty or missing, which is how an unmounted disk looks."""
        unlisted = pa.concat_tables([FILES.empty_table(), *self._unlisted])
        folders = _folders(unlisted["path"])
        vacant = [
            folder
            for folder in folders.unique().to_pylist()
            if Location(folder).is_local and not _holds_photos(folder)
        ]
        if not vacant:
            return
        in_doubt = unlisted.filter(pc.is_in(folders, pa.array(vacant)))
        # A folder has only been moved or renamed if all its files have turned up at new paths.
        not_found = in_doubt
        for files in pending:
            new_files = files.filter(pc.invert(files["known"]))
            not_found = not_found.filter(pc.invert(pc.is_in(_identities(not_found), _identities(new_files))))
        kept = in_doubt["path"].filter(pc.is_in(_folders(in_doubt["path"]), _folders(not_found["path"])))
        self._unlisted = [files.filter(pc.invert(pc.is_in(files["path"], kept))) for files in self._unlisted]
        self.kept += len(kept)

        counts: Counter[str] = Counter()
        for group in _folders(kept).value_counts().to_pylist():
            counts[_topmost_missing(group["values"])] += group["counts"]
        for path, count in counts.most_common(_FOLDERS_NAMED):
            notice(
                f"warning: {path} is empty or missing, as when a disk is not mounted, so its {count:,} "
                "files keep their tags. If they are really gone, add --set retract=always"
            )
        if len(counts) > _FOLDERS_NAMED:
            notice(f"warning: so are {len(counts) - _FOLDERS_NAMED:,} more folders")

    def _require_few_gone(self) -> None:
        gone = sum(map(len, self._unlisted))
        if gone > max(_FEW_REMOVED, self._known_files / 2):
            raise OneShotError(
                f"{self._corpus}: lacks {gone:,} of the {self._known_files:,} files in the results, so no "
                "file was scored or retracted. If they are really gone, add --set retract=always; "
                "if this lists only some files, --set retract=never"
            )


def _holds_photos(folder: str) -> bool:
    """Returns whether any photo, or a sidecar that a deleted photo left behind, lies below the folder."""
    try:
        names = (file.url[len(folder) :] for file in Location(folder).files(lambda _path, _error: None))
        return any(is_photo_name(name) or name.lower().endswith((".xmp", ".vtt")) for name in names)
    except OSError:
        return False


def _topmost_missing(folder: str) -> str:
    """Returns the highest folder on this path that is missing or empty, so that a disk is named once."""
    while (parent := os.path.dirname(folder)) != folder:
        with suppress(OSError):
            if os.listdir(parent):
                break
        folder = parent
    return folder


def _is_below(paths: pa.ChunkedArray, folder: str) -> pa.ChunkedArray:
    return pc.starts_with(paths, f"{folder.rstrip('/')}/")


def _folders(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(paths, r"/[^/]*$", "")


def _identities(files: pa.Table) -> pa.ChunkedArray:
    """Returns each file's name, size and stamp as one value. Moving a file changes none of them."""
    names = pc.replace_substring_regex(files["path"], r"^.*/", "")
    return pc.binary_join_element_wise(names, files["size"].cast(pa.string()), files["stamp"], "/")
