"""Writes to RESULTS, one process at a time. A run begins with a commit that shuts out earlier writers."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from oneshot_dist.errors import BusyError
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.commit_log import CommitLog
from oneshot_dist.formats.lease import leased
from oneshot_dist.formats.model.aliases import current_aliases
from oneshot_dist.formats.model.ownership import Owner, record_owner
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.records import StoredFile
from oneshot_dist.formats.results.bucket_tasks import update_buckets
from oneshot_dist.formats.results.changes import differences, merge_notes
from oneshot_dist.formats.results.columns import ALIASES, is_among
from oneshot_dist.formats.results.erase import people_mentioned, scrub_labels, scrub_results
from oneshot_dist.formats.results.erased_names import remember_tombstones
from oneshot_dist.formats.results.manifest import GallerySnapshot, ResultsManifest
from oneshot_dist.formats.results.migration import migrate, needs_migration
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import DECIDING_COLUMNS, NameResolver
from oneshot_dist.formats.tables import read_table

_OUR_FILE = re.compile(r"parts/([0-9a-f]{32}\.\w+\.parquet|\.[0-9a-f]{32}\.partial)|leases/[0-9a-f]{16}")
_VECTORS = re.compile(r"\.(index|embeddings)\.")
_COMMITS_KEPT = 10


@contextlib.contextmanager
def running(root: Location, take_over: bool = False) -> Iterator[Run]:
    """Holds the results for writing during the block. What is not committed by its end is dropped.

    Raises BusyError if another run is alive, unless `take_over` is set, which makes that run's next commit
    fail.
    """
    other = Results.latest(root).manifest.holder
    earlier = [other] if other and not take_over else []
    refusal = f"{root}: another run is writing these results"
    with leased(root, earlier, refusal, oust_suspended=True) as holder:
        results = Results.latest(root)  # The earlier holder may have committed more meanwhile.
        if not take_over and results.manifest.holder not in (None, other):
            raise BusyError(f"{root}: another run has just begun writing these results")
        run = Run(results)
        results.manifest.id = results.manifest.id or holder.token
        results.manifest.holder, results.manifest.run = holder, results.manifest.run + 1
        run.commit()
        try:
            if needs_migration(results):
                migrate(results)
                run.commit()
            yield run
        except BaseException:
            try:
                run.leave(is_finished=False)
            except BusyError as cause:  # The takeover is what caused the other error.
                raise cause from None
            except Exception:  # The lease runs out by itself.
                pass
            raise
        run.leave(is_finished=True)


class Run:
    """One process's changes to the results, which it makes in `results.manifest` and then commits."""

    def __init__(self, results: Results) -> None:
        self.results = results
        self._log = CommitLog(results.root, ResultsManifest)
        self._committed = results.manifest.model_copy(deep=True)
        # An export may be reading these, so they stay for one more run; vectors go at once.
        self.spared = {path for path in results.manifest.files() if not _VECTORS.search(path)}

    def commit(self) -> None:
        """Commits the manifest as it stands. Raises BusyError if another run has taken over."""
        results, number = self.results, self.results.number + 1
        try:
            self._log.commit(number, results.manifest)
            # Old numbers are freed, so a writer that slept long enough can take one that no longer counts.
            if max(self._log.numbers()) > number:
                raise FileExistsError
        except FileExistsError:
            raise BusyError(
                f"{results.root}: another run has taken over these results; this one stops"
            ) from None
        results.number, self._committed = number, results.manifest.model_copy(deep=True)

    def admit(self, model: Model) -> None:
        """Checks that the results are the model's, and applies its tombstones. Every writer begins here."""
        model.require_unerased()
        model.require_own_results(self.results)
        self.apply_tombstones(model)

    def apply_tombstones(self, model: Model, already_removed: Iterable[str] = ()) -> None:
        """Removes anyone whose erase did not reach these results, as when their disk was not mounted."""
        erased = set(model.manifest.erased)
        pending = erased.difference(already_removed)
        if owner := Owner.read(self.results.root):
            pending.difference_update(owner.erased)
        elif pending:  # The first release did not record who had been removed from results.
            pending &= people_mentioned(self.results)
        if pending:
            scrub_results(self, sorted(pending), likeness={})
        # A caption may name someone who was enrolled and erased without these results ever knowing of them.
        if erased and remember_tombstones(self.results, Tombstones.read(model.root).all):
            scrub_labels(self)
        record_owner(model, self.results.root, erased)

    def adopt(
        self, model: Model, min_face: int | None = None, caption_margins: list[float] | None = None
    ) -> None:
        """Applies a model version's names and threshold to old matches too, and notes what that changes.

        Without `caption_margins`, those that the results have for this training stay.
        """
        results, manifest, source = self.results, self.results.manifest, model.manifest
        self.admit(model)
        people = model.active_enrolments()
        if caption_margins is None:
            earlier = (naming for naming in manifest.namings.values() if naming.training == source.id)
            caption_margins = next((naming.caption_margins for naming in earlier), [])
        manifest.aliases = self._stored_aliases(model, people["person_id"])
        known = manifest.namings.pop(source.gallery, None)
        same = known and read_table(results.root, known.people).equals(people)
        manifest.namings[source.gallery] = GallerySnapshot(
            training=source.id,
            threshold=None,
            review=None,
            people=known.people if known and same else results.write("people", people),
            merged=source.merged,
        )
        for naming in manifest.namings.values():
            if naming.training == source.id:
                naming.threshold, naming.review = source.threshold.value, source.threshold.review
                naming.caption_margins = caption_margins
        manifest.min_face = manifest.min_face if min_face is None else min_face
        before = self._committed
        # The namings are compared as lists because their order counts: the last is current.
        same_namings = list(before.namings.items()) == list(manifest.namings.items())
        if not same_namings or (before.min_face, before.aliases) != (manifest.min_face, manifest.aliases):
            self.rename_all()

    def _stored_aliases(self, model: Model, active_ids: pa.ChunkedArray) -> StoredFile | None:
        """Returns a table of the model's aliases, which is the stored one if they have not changed."""
        rows = [
            {"person_id": person_id, "name": name}
            for person_id, names in current_aliases(model.manifest).items()
            for name in names
        ]
        if not rows:
            return None
        aliases, stored = pa.Table.from_pylist(rows, ALIASES), self.results.manifest.aliases
        aliases = aliases.filter(is_among(aliases["person_id"], active_ids))
        is_same = stored and read_table(self.results.root, stored).equals(aliases)
        return stored if is_same else self.results.write("aliases", aliases)

    def rename_all(self) -> None:
        """Commits a change to the namings or decisions, with a note of each tag that it changes."""
        results = self.results
        before, after = (
            NameResolver(Results(results.root, results.number, self._committed)),
            NameResolver(results),
        )
        if may_differ := after.differs_from(before):
            note = partial(_note_renamed, before=before, after=after, may_differ=may_differ)
            update_buckets(results, note, results.buckets)
        self.commit()

    def drop_unused_namings(self) -> None:
        """Commits the dropping of any old galleries that no match refers to."""
        manifest = self.results.manifest
        used = {
            [*manifest.namings][-1],
            *(gallery for part in manifest.parts() for gallery in part.galleries),
        }
        if manifest.namings.keys() - used:
            manifest.namings = {
                gallery: naming for gallery, naming in manifest.namings.items() if gallery in used
            }
            self.rename_all()  # A confirmed person who has left the model now goes by the decision's name.

    def commit_if_changed(self) -> None:
        if self.results.manifest != self._committed:
            self.commit()

    def leave(self, is_finished: bool) -> None:
        """Frees the results, and deletes the files that no longer count."""
        results, root = self.results, self.results.root
        uncommitted = results.manifest.files() - self._committed.files()
        results.manifest = manifest = self._committed.model_copy(deep=True)
        manifest.holder = None
        if is_finished:  # A run that was stopped must not wait for more tasks.
            merge_notes(results)
        # These are listed before the commit, so that a later run's files are never among them.
        files = (file for folder in ("parts", "leases") for file in (root / folder).files())
        stored = {file.url.removeprefix(f"{root}/") for file in files}
        try:
            self.commit()
        except BusyError:
            # An erase may have taken over and swept the folder before these files were written.
            unused_here = uncommitted - Results.latest(root).manifest.files()
            map_threaded(Location.delete, [root / path for path in unused_here])
            raise
        unused = filter(_OUR_FILE.fullmatch, stored - manifest.files() - self.spared)
        map_threaded(Location.delete, [root / path for path in unused])
        self._log.forget_before(results.number - _COMMITS_KEPT)


def _note_renamed(
    results: Results,
    bucket: int,
    before: NameResolver,
    after: NameResolver,
    may_differ: Callable[[pa.Table], np.ndarray],
) -> None:
    rows = results.read(bucket, DECIDING_COLUMNS)
    rows = rows.filter(may_differ(rows))
    results.note(differences(before.named(rows), after.named(rows)))
