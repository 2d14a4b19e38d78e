"""Removes a person from every version of a model. It is the one thing that rewrites old versions."""

import re
import secrets
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.people.erase.mixtures import Mixtures, Separation
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.commit_log import CommitLog
from oneshot_dist.formats.lease import Claim
from oneshot_dist.formats.model.classes import Chunk, ClassArrays
from oneshot_dist.formats.model.learnt import Learnt
from oneshot_dist.formats.model.tombstones import Tombstone
from oneshot_dist.formats.model.version import PEOPLE, Model, ModelManifest
from oneshot_dist.formats.records import StoredFile, fingerprint
from oneshot_dist.formats.tables import read_table, write_table

_VERSION_FOLDER = re.compile(r"versions/[0-9a-f]{16}/")
_BLANK_PERSON = {"photos": 0, "low_shot": True, "seen": False, "enrolment": "", "labels": []}


def scrub_versions(root: Location, tombstone: Tombstone, claim: Claim, face_ids: set[str]) -> int:
    """Removes the person from every version, and returns how many versions held them.

    Their rows stay, as zeros, so that no one else's class number changes. `claim` is the caller's sole right
    to change the model: files are deleted here that any other change would be reading or about to commit.
    `face_ids` are faces in archives that may be the person's, and so must be nobody's views.
    """
    versions, log = list(Model.versions(root)), CommitLog(root, ModelManifest)
    mixtures = Mixtures(versions, tombstone)
    scrubber = _Scrubber(root, tombstone.ids, mixtures.crops_added_while_merged(versions), face_ids)
    held, in_use = 0, set()
    while versions:
        # The newest goes first, so that if this is stopped, each version still to do has its history intact.
        model = versions.pop()
        manifest = scrubber.version(model, mixtures.separate(model))
        if manifest != model.manifest:
            claim.require_held()
            log.overwrite(model.version, manifest)
        held += manifest.people != model.manifest.people
        in_use |= {file.path for file in manifest.files()}
    # Besides the replaced files, a killed training or addition may have left some with the person in them.
    stored = {file.url.removeprefix(f"{root}/") for file in (root / "versions").files()}
    claim.require_held()
    map_threaded(Location.delete, [root / path for path in filter(_VERSION_FOLDER.match, stored - in_use)])
    return held


class _Scrubber:
    """Rewrites a version's files. Versions share files, so each is rewritten only once."""

    def __init__(self, root: Location, ids: list[str], crops: set[bytes], face_ids: set[str]) -> None:
        self._root, self._ids = root, ids
        self._crops, self._face_ids = pa.array(crops, pa.binary()), pa.array(face_ids, pa.string())
        self._learnt: dict[str, Learnt | None] = {}
        self._tables: dict[str, StoredFile] = {}
        self._people_counts: dict[str, int] = {}
        self._chunks: dict[str, Chunk] = {}

    def version(self, model: Model, separation: Separation) -> ModelManifest:
        manifest, ids = model.manifest, self._ids
        rows = np.union1d(model.rows_of(ids), separation.removed_rows).astype(np.int64)
        is_other_person, is_other_row = ~pc.field("person_id").isin(ids), ~pc.field("row").isin(rows)
        is_other_person &= ~pc.field("jpeg").isin(self._crops)
        changes: dict[str, object] = {
            "erased": sorted({*manifest.erased, *ids}),
            "merged": separation.merged,
            "removed": [removal for removal in manifest.removed if removal.person_id not in ids],
            "aliases": {person: names for person, names in manifest.aliases.items() if person not in ids},
            "enrolled": [self._filtered(file, is_other_person) for file in manifest.enrolled],
        }
        if len(rows):
            changes |= {
                "gallery": fingerprint(manifest.gallery, ids),
                "retired": sorted({*manifest.retired, *rows.tolist()} - set(separation.restored_rows)),
                "chunks": [self._chunk(chunk, rows) for chunk in manifest.chunks],
                "people": self._people(manifest.people, rows),
                "references": [self._filtered(file, is_other_row) for file in manifest.references],
            }
        if manifest.learnt and (learnt := self._without_views(manifest.learnt, rows)) != manifest.learnt:
            changes |= {"learnt": learnt, "gallery": fingerprint(manifest.gallery, ids)}
        return manifest.model_copy(update=changes)

    def _without_views(self, learnt: Learnt, rows: np.ndarray) -> Learnt | None:
        """Drops all that these classes learnt, and any class that learnt from one of the person's faces.

        The next `learn` gives such a class its other views again.
        """
        if learnt.views.path not in self._learnt:
            views, classes = (read_table(self._root, file) for file in (learnt.views, learnt.classes))
            is_theirs = pc.field("face_id").isin(self._face_ids) & pc.field("vector").is_valid()
            rows = np.union1d(rows, views.filter(is_theirs)["row"])
            is_kept, kept_views = ~np.isin(classes["row"], rows), views.filter(~np.isin(views["row"], rows))
            kept: Learnt | None = learnt
            if not len(kept_views):
                kept = None
            elif len(kept_views) < len(views):
                # Learnt rows have no photo vectors, so every other array has a row for each class.
                arrays = (array[is_kept] if len(array) else array for array in learnt.arrays.read(self._root))
                kept = Learnt.write(
                    self._root, _new_folder(), kept_views, classes.filter(is_kept), ClassArrays(*arrays)
                )
            self._learnt[learnt.views.path] = kept
        return self._learnt[learnt.views.path]

    def _filtered(self, file: StoredFile, wanted: pc.Expression) -> StoredFile:
        return self._rewritten(file, lambda table: table.filter(wanted))

    def _people(self, files: list[StoredFile], rows: np.ndarray) -> list[StoredFile]:
        rewritten, first = [], 0
        for file in files:
            if file.path not in self._people_counts:
                self._people_counts[file.path] = len(read_table(self._root, file, ["photos"]))
            rewritten.append(self._rewritten(file, partial(_blanked, rows=rows - first)))
            first += self._people_counts[file.path]
        return rewritten

    def _rewritten(self, file: StoredFile, change: Callable[[pa.Table], pa.Table]) -> StoredFile:
        if file.path not in self._tables:
            old = read_table(self._root, file)
            new, path = change(old), f"{_new_folder()}/{file.path.rpartition('/')[2]}"
            self._tables[file.path] = file if new.equals(old) else write_table(self._root, path, new)
        return self._tables[file.path]

    def _chunk(self, chunk: Chunk, rows: np.ndarray) -> Chunk:
        key, is_erased = chunk.files["weights"].path, np.isin(chunk.first + np.arange(chunk.rows), rows)
        if is_erased.any() and key not in self._chunks:
            arrays = chunk.read(self._root)
            for name in ("weights", "centres", "offsets", "tuple_vectors", "tuple_baselines"):
                getattr(arrays, name)[is_erased] = 0
            arrays.photo_vectors[np.repeat(is_erased, arrays.photo_counts)] = 0
            self._chunks[key] = Chunk.write(self._root, _new_folder(), chunk.first, arrays)
        return self._chunks.get(key, chunk)


def _blanked(people: pa.Table, rows: np.ndarray) -> pa.Table:
    """Returns the people table with a blank person in each of these rows."""
    numbers = np.arange(len(people))
    places = np.where(np.isin(numbers, rows), len(people), numbers)
    return pa.concat_tables([people, pa.Table.from_pylist([_BLANK_PERSON], PEOPLE)]).take(places)


def _new_folder() -> str:
    return f"versions/{secrets.token_hex(8)}"
