"""Decides which of the files that a listing lacks are gone, and which are only out of reach."""

import os
from collections import Counter
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.manifests import is_manifest
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.media import is_tar
from oneshot_dist.files.photos import is_photo_name
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results.columns import as_mask, is_among
from oneshot_dist.messages import notice
from oneshot_dist.spec.tag import TagSpec

_FEW_REMOVED = 1000
_FOLDERS_NAMED = 20


class Retractions:
    """Is told of every bucket's unlisted files, then decides, and can then say which of them are gone."""

    def __init__(self, spec: TagSpec, unreadable_folders: list[str], former_root: str | None) -> None:
        """`former_root` is the folder that the corpus was at, if it has just been found at another."""
        self._mode, self._corpus = spec.retract, Location.of(spec.corpus)
        self._unreadable_folders, self._former_root = unreadable_folders, former_root
        is_file = self._corpus.is_file()
        self._is_folder = not is_file and not is_tar(self._corpus.url)
        # A single file, a tar or a pattern of tars says nothing about any other file.
        self._lists_everything = self._is_folder or (is_file and is_manifest(self._corpus))
        self._missing: Counter[str] = Counter()  # by folder, the files that have turned up nowhere
        self._moved: Counter[str] = Counter()  # by folder, those that have turned up at new paths
        self._unknowable: Counter[str] = (
            Counter()
        )  # by folder, the missing ones that have no hash to know them by
        self._unmounted = pa.array([], pa.string())
        self.kept = 0  # the unlisted files that keep their tags because they are out of reach

    def add(self, unlisted: pa.ChunkedArray, is_moved: np.ndarray, has_hash: np.ndarray) -> None:
        is_covered, is_hidden = self._is_covered(unlisted), self._is_hidden(unlisted)
        self.kept += int((is_covered & is_hidden).sum())
        for counts, is_counted in (
            (self._missing, ~is_moved),
            (self._moved, is_moved),
            (self._unknowable, ~is_moved & ~has_hash),
        ):
            folders = _folders(unlisted.filter(is_covered & ~is_hidden & is_counted))
            counts.update({group["values"]: group["counts"] for group in folders.value_counts().to_pylist()})

    def decide(self, stored_files: int) -> None:
        """Raises an error if so many files are missing that the listing is probably wrong."""
        if self._mode == "auto":
            if not self._is_folder:  # A manifest that lacks most files is probably the wrong one.
                self._require_few_gone(stored_files)
            self._keep_unmounted()
            if not self._former_root:  # That has had a check of its own.
                self._require_few_gone(stored_files)

    def is_gone(self, unlisted: pa.ChunkedArray) -> np.ndarray:
        is_unmounted = is_among(_folders(unlisted), self._unmounted)
        return self._is_covered(unlisted) & ~self._is_hidden(unlisted) & ~is_unmounted

    def _is_covered(self, paths: pa.ChunkedArray) -> np.ndarray:
        """Returns which paths the listing would have had, if they were there."""
        if self._mode == "never" or not self._lists_everything:
            return np.zeros(len(paths), bool)
        if self._is_folder and self._mode == "auto":
            return _is_below(paths, self._corpus.url) | _is_below(
                paths, self._former_root or self._corpus.url
            )
        return np.ones(len(paths), bool)

    def _is_hidden(self, paths: pa.ChunkedArray) -> np.ndarray:
        is_hidden = is_among(paths, self._unreadable_folders)
        for folder in self._unreadable_folders:
            is_hidden = is_hidden | _is_below(paths, folder)
        return is_hidden

    def _keep_unmounted(self) -> None:
        """Keeps the files of folders that are empty or missing, which is how an unmounted disk looks.

        Such a folder was only moved or renamed if at least half of its files have turned up at new paths.
        """
        unmounted = [
            folder
            for folder, missing in self._missing.items()
            if self._moved[folder] < max(1, missing - self._unknowable[folder])
            and Location(folder).is_local
            and not (self._former_root and Location(folder).is_within(Location(self._former_root)))
            and not _holds_photos(folder)
        ]
        self._unmounted = pa.array(unmounted, pa.string())
        counts: Counter[str] = Counter()
        for folder in unmounted:
            counts[_topmost_missing(folder)] += self._missing.pop(folder) + self._moved[folder]
        self.kept += counts.total()
        for path, count in counts.most_common(_FOLDERS_NAMED):
            notice(
                f"warning: {path} is empty or missing, as when a disk is not mounted, so its {count:,} "
                "files keep their tags. If they are really gone, add --set retract=always"
            )
        if len(counts) > _FOLDERS_NAMED:
            notice(f"warning: so are {len(counts) - _FOLDERS_NAMED:,} more folders")

    def _require_few_gone(self, stored_files: int) -> None:
        gone = self._missing.total()
        if gone > max(_FEW_REMOVED, stored_files / 2):
            raise OneShotError(
                f"{self._corpus}: lacks {gone:,} of the {stored_files:,} files in the results, so no "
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


def _is_below(paths: pa.ChunkedArray, folder: str) -> np.ndarray:
    return as_mask(pc.starts_with(paths, f"{folder.rstrip('/')}/"))


def _folders(paths: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(paths, r"/[^/]*$", "")
