"""Plans a run: finds the files that are new, changed, moved or gone, and stores the moves and retractions."""

import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.tag.comparison import (
    PENDING,
    UNLISTED,
    SearchSettings,
    compare_bucket,
    pending_files,
)
from oneshot_dist.commands.tag.moves import MoveFinder, moved_rows
from oneshot_dist.commands.tag.retraction import Retractions
from oneshot_dist.commands.tag.spill import Listing, Spill
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results.bucket_tasks import map_buckets
from oneshot_dist.formats.results.changes import differences
from oneshot_dist.formats.results.columns import (
    GONE,
    INDEXED_ROWS,
    as_mask,
    conformed,
    is_among,
    paths_table,
)
from oneshot_dist.formats.results.compaction import grow_buckets
from oneshot_dist.formats.results.index import prune_index
from oneshot_dist.formats.results.manifest import DAY, AbsentPart
from oneshot_dist.formats.results.parts import write_part
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.results.tags import NameResolver
from oneshot_dist.spec.tag import TagSpec

FILES_A_BUCKET = 250_000
_GONE = pa.schema({"path": pa.string()})


@dataclass
class TagPlan:
    """What a run has to search, and what planning it has already done."""

    pending: Spill  # by bucket, the files to search
    digests: dict[int, str] = field(default_factory=dict)  # of the buckets that the run can finish
    overwritten: set[int] = field(default_factory=set)  # the buckets in which rows have been replaced
    listed: int = 0
    moved: int = 0  # files that were recognised at a new path, or that came back
    removed: int = 0
    kept: int = 0  # unlisted files that keep their tags, because their folder is out of reach


class Planner:
    """Changes the results' manifest as it plans. The caller commits it."""

    def __init__(self, results: Results, spec: TagSpec, detector: str, scratch: Path) -> None:
        self._results, self._spec, self._scratch = results, spec, scratch
        self._corpus, self._settings = Location.of(spec.corpus), SearchSettings(detector, spec.retry_failed)
        self._plan, self._unlisted = TagPlan(Spill(scratch, PENDING)), Spill(scratch, UNLISTED)
        self._stored_files = 0

    def plan(self, listing: Listing, unreadable_folders: list[str], end: float) -> TagPlan:
        self._prepare(listing)
        self._compare(listing)
        former_root = self._former_root()
        finder = MoveFinder(
            self._results, self._scratch, (former_root, self._corpus.url) if former_root else None, end
        )
        finder.find(self._plan.pending, self._unlisted)

        retractions = Retractions(self._spec, unreadable_folders, former_root)
        if finder.is_complete:
            self._judge_unlisted(finder.moves, retractions, former_root)
        self._store(finder.moves, retractions, finder.is_complete)
        return self._plan

    def _judge_unlisted(self, moves: Spill, retractions: Retractions, former_root: str | None) -> None:
        """Decides which unlisted files are gone, and refuses a listing that seems to be of another corpus."""
        recognised, missing = self._stored_files, 0
        for bucket in self._unlisted.rows:
            unlisted = self._unlisted.read(bucket)
            is_moved = is_among(unlisted["path"], moves.read(bucket)["source"])
            has_hash = as_mask(unlisted["file_hash"].is_valid())
            retractions.add(unlisted["path"], is_moved, has_hash)
            recognised -= int((~is_moved).sum())
            missing += int((~is_moved & has_hash).sum())  # A file with no hash may be there unrecognised.
        if former_root and self._stored_files and recognised < max(1, missing):
            raise OneShotError(
                f"{self._results.root}: holds the results of {former_root}, and {self._corpus} has only "
                f"{recognised:,} of those {self._stored_files:,} files; give another corpus its own --out"
            )
        self._set_corpus(former_root)
        retractions.decide(self._stored_files)
        self._plan.kept = retractions.kept

    def _prepare(self, listing: Listing) -> None:
        manifest, count = self._results.manifest, len(self._results.buckets)
        manifest.extra_columns = list(dict.fromkeys(manifest.extra_columns) | listing.extra_columns)
        for bucket in manifest.buckets:
            bucket.absent = [
                part for part in bucket.absent if part.since > time.time() - self._spec.absent_days * DAY
            ]
        while listing.images > FILES_A_BUCKET * count and count < listing.files:
            count *= 2
        if count > len(manifest.buckets):
            grow_buckets(self._results, count)

    def _compare(self, listing: Listing) -> None:
        results, plan = self._results, self._plan

        def listed(bucket: int) -> tuple[pa.Table, SearchSettings]:
            return listing.read(bucket, len(results.buckets)), self._settings

        for bucket, comparison in map_buckets(results, compare_bucket, results.buckets, listed):
            plan.digests[bucket] = comparison.digest
            plan.pending.add(bucket, comparison.pending)
            self._unlisted.add(bucket, comparison.unlisted)
            plan.listed += comparison.listed
            self._stored_files += comparison.stored

    def _former_root(self) -> str | None:
        """Returns the folder of the stored files, if the corpus is a folder that lies outside it."""
        stored = self._results.manifest.corpus
        if not stored or not self._corpus.is_folder() or self._corpus.is_within(Location(stored)):
            return None
        # Sidecars lie at their photos' paths below the corpus, and all of those would change.
        if Location(stored).is_within(self._corpus) and any(Location(stored).files()):
            raise OneShotError(
                f"{self._results.root}: holds the results of {stored}, which is only a part of "
                f"{self._corpus}; list the wider corpus in a manifest, or give it its own --out"
            )
        return stored

    def _set_corpus(self, former_root: str | None) -> None:
        manifest = self._results.manifest
        if former_root:
            manifest.former_corpora = list(dict.fromkeys([*manifest.former_corpora, former_root]))
        if former_root or (not manifest.corpus and self._corpus.is_folder()):
            manifest.corpus = self._corpus.url

    def _store(self, moves: Spill, retractions: Retractions, all_hashed: bool) -> None:
        """Stores the moves and the retractions, and leaves as pending only the files that need a search."""
        results, plan = self._results, self._plan
        arrivals, gone = Spill(self._scratch, INDEXED_ROWS), Spill(self._scratch, _GONE)
        for bucket, rows in map_buckets(
            results, moved_rows, moves.rows, lambda bucket: (moves.read(bucket),)
        ):
            arrivals.add_all(results.split(rows))
            plan.moved += len(
                moves.read(bucket).filter((pc.field("path") != pc.field("source")) | pc.field("absent"))
            )
        for bucket in self._unlisted.rows:
            unlisted = self._unlisted.read(bucket)
            is_gone = retractions.is_gone(unlisted["path"])
            if not all_hashed:  # There is no telling yet whether the other unlisted files have moved too.
                is_gone &= is_among(unlisted["path"], moves.read(bucket)["source"])
            gone.add(bucket, unlisted.filter(is_gone))
            if gone.rows[bucket] < len(unlisted):
                del plan.digests[bucket]
        if not (changed := {*arrivals.rows, *gone.rows}):
            return

        def changes(bucket: int) -> tuple[pa.Table, ...]:
            return (
                arrivals.read(bucket),
                gone.read(bucket),
                moves.read(bucket).select(["source"]),
                pending.read(bucket),
            )

        pending, plan.pending = plan.pending, Spill(self._scratch, PENDING)
        plan.pending.add_all((bucket, pending.read(bucket)) for bucket in pending.rows.keys() - changed)
        store = partial(store_moves, resolver=NameResolver(results), settings=self._settings)
        for bucket, (to_search, removed) in map_buckets(results, store, changed, changes):
            plan.pending.add(bucket, to_search)
            plan.removed += removed
        plan.overwritten = changed


def store_moves(
    results: Results,
    bucket: int,
    arrivals: pa.Table,
    gone: pa.Table,
    moves: pa.Table,
    pending: pa.Table,
    resolver: NameResolver,
    settings: SearchSettings,
) -> tuple[pa.Table, int]:
    """Returns the files that must still be searched, and the number that are gone without having moved."""
    replaced = pa.concat_tables([gone, arrivals.select(["path"])])["path"]
    old = results.read(bucket, paths=replaced)
    results.note(differences(resolver.decide(old), resolver.decide(arrivals)))
    tombstones = conformed(gone.append_column("status", pa.repeat(GONE, len(gone))), INDEXED_ROWS)
    results.append(bucket, pa.concat_tables([arrivals, tombstones]))
    prune_index(results, bucket)

    removed = gone["path"].filter(~is_among(gone["path"], moves["source"]))
    if len(removed):
        part = write_part(results.root, old.filter(is_among(old["path"], removed)))
        results.manifest.buckets[bucket].absent.append(AbsentPart(**dict(part), since=time.time()))

    # A file that has taken stored rows may still need a search, as when the detector has changed too.
    arrived = paths_table(arrivals)
    has_arrived = is_among(pending["path"], arrived["path"])
    recognised = pending.filter(has_arrived)
    recognised = pending_files(
        recognised, arrived.take(pc.index_in(recognised["path"], arrived["path"])), settings
    )
    return pa.concat_tables([pending.filter(~has_arrived), recognised]), len(removed)
