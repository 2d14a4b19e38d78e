"""Runs `people erase`. The tombstone is saved first and every step can be repeated, so a rerun finishes."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import product
from typing import Any, Self

from oneshot_dist.commands.people.erase.identity import Subject, identify
from oneshot_dist.commands.people.erase.model_versions import scrub_versions
from oneshot_dist.errors import BusyError, OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.checkpoints import clear_checkpoints, has_checkpoints
from oneshot_dist.formats.model.relocation import is_same_place
from oneshot_dist.formats.model.synced_files import scrub_synced_files
from oneshot_dist.formats.model.tombstones import Tombstone, Tombstones
from oneshot_dist.formats.model.uses import KINDS, Kind, Place, Uses, holds
from oneshot_dist.formats.model.version import Model, ModelManifest, changing
from oneshot_dist.formats.results.erase import Likeness, count_tags, scrub_results
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.shards.erase import count_photos, scrub_shards
from oneshot_dist.formats.shards.shard_set import Shards
from oneshot_dist.messages import notice

_NEVER_ERASED = (
    "Exports, sidecars, reports, review pages and backups. The changes feed has the retractions.",
    "Old object versions in a versioned S3 bucket, and snapshots of a disk.",
    "The archive's own files and their paths, and the photos that shards were made from.",
)
_BACKBONE = "A backbone that was trained on them. Train again to replace it; older versions keep it."


@dataclass
class _Targets:
    """Lists the shards and results that an erase will change, and gives a reason for any that it will not."""

    places: dict[Kind, list[Location]] = field(default_factory=lambda: {kind: [] for kind in KINDS})
    unreachable: dict[str, str] = field(default_factory=dict)
    left_alone: dict[str, str] = field(default_factory=dict)

    def report(self) -> dict[str, Any]:
        return {"unreachable": self.unreachable, "left_alone": self.left_alone}


@dataclass
class Erasure:
    """Erases one person from a model and its shards and results. Make one with `plan`."""

    root: Location
    subject: Subject
    given: list[Location]  # shards and results that the user named
    skipped: list[Location]

    @classmethod
    def plan(
        cls,
        root: Location,
        who: str,
        shards: Iterable[str] = (),
        results: Iterable[str] = (),
        skip: Iterable[str] = (),
    ) -> Self:
        """Finds the person and checks the arguments. It changes nothing."""
        Model.open(root)
        given = [Location.of(place) for place in (*shards, *results)]
        for place in given:
            if not _kind_of(place):
                raise OneShotError(f"{place}: holds neither shards nor results")
        with changing(root):  # Another erase would delete the files that are read here.
            subject = identify(list(Model.versions(root)), who)
        return cls(root, subject, given, [Location.of(place) for place in skip])

    def preview(self) -> dict[str, Any]:
        """Returns what the erase would change, for the user to confirm."""
        tombstone = self.subject.tombstone
        tombstones = Tombstones(self.root, [tombstone])
        targets = self._targets(Model.open(self.root), tombstone)
        return {
            "person": self.subject.name,
            "ids": tombstone.ids,
            "model_versions": sum(1 for _ in Model.versions(self.root)),
            "checkpoints_of_unfinished_trainings": has_checkpoints(self.root),
            "photos_in_shards": {
                place.url: count_photos(place, tombstones) for place in targets.places["shards"]
            },
            "faces_in_results": {
                place.url: count_tags(place, tombstone.ids) for place in targets.places["results"]
            },
            **targets.report(),
        }

    def carry_out(self) -> dict[str, Any]:
        """Waits for any other change to the model to end, erases the person, and returns the receipt."""
        root = self.root
        with changing(root) as claim:
            subject = self._subject_now()
            tombstone = subject.tombstone
            likeness, had_checkpoints = _likeness(root, tombstone.ids), has_checkpoints(root)
            self._begin(tombstone)
            model = Model.commit_claimed(root, lambda latest: _without(latest, tombstone.ids), claim)

            # Places are listed only now: a run that began before the tombstone may just have recorded one.
            targets = self._targets(model, tombstone)
            tombstone.unreached = sorted(targets.unreachable)
            tombstone.left_alone = sorted(targets.left_alone)
            receipt = {
                "ids": tombstone.ids,
                "version": model.version,
                "faces_in_results": {
                    place.url: self._erase_from_results(place, model, tombstone.ids, likeness)
                    for place in targets.places["results"]
                },
                "photos_in_shards": {
                    place.url: scrub_shards(Shards.open(place), Tombstones(root, [tombstone]))
                    for place in targets.places["shards"]
                },
                "model_versions_rewritten": scrub_versions(
                    root, tombstone, claim, _marked_faces(root, targets.places["results"])
                ),
                "checkpoints_removed": had_checkpoints,
                **targets.report(),
                "not_erased": [
                    *([_BACKBONE] if subject.was_trained_on else []),
                    *tombstone.unreached,
                    *tombstone.left_alone,
                    *_NEVER_ERASED,
                ],
            }
            scrub_synced_files(Tombstones(root, [tombstone]))
            clear_checkpoints(root)
            tombstone.finished = True
            tombstone.save(root)
        for place, problem in targets.unreachable.items():
            notice(
                f"warning: {place} could not be reached ({problem}). The person will be erased from it "
                f"when it is next used with this model, or by "
                f"`oneshot people erase {root} {tombstone.ids[0]}`."
            )
        return receipt

    def _subject_now(self) -> Subject:
        """Finds the person again, since the model may have changed while the user was being asked."""
        subject = identify(list(Model.versions(self.root)), self.subject.person_id)
        if set(subject.tombstone.ids) != set(self.subject.tombstone.ids):
            raise OneShotError(
                f"{self.root}: {self.subject.name!r} was merged with someone else meanwhile, so nothing was "
                "erased; run this again"
            )
        return subject

    def _begin(self, tombstone: Tombstone) -> None:
        """Saves the tombstone as unfinished, which stops every other job from storing the person."""
        earlier = tombstone.also if self._was_made_here(tombstone) else []
        tombstone.also = sorted({*earlier, *(place.url for place in self.given)})
        tombstone.model, tombstone.begun, tombstone.finished = self.root.url, time.time(), False
        tombstone.save(self.root)

    def _was_made_here(self, tombstone: Tombstone) -> bool:
        """Tells whether the tombstone was written for this model, and not for one that it is a copy of.

        A copy must not change the shards and results that the user named when erasing from the original.
        """
        return not tombstone.model or not Model.open(self.root).has_copy_at(Location(tombstone.model))

    def _targets(self, model: Model, tombstone: Tombstone) -> _Targets:
        found = {place.location: (kind, place) for kind in KINDS for place in Uses(model, kind).places()}
        named_earlier = map(Location, tombstone.also if self._was_made_here(tombstone) else [])
        for location in {*self.given, *named_earlier}:
            kind = _kind_of(location)
            found[location] = (kind or "results", Place(location, None if kind else "nothing is there now"))
        targets = _Targets()
        for location in sorted(found, key=str):
            kind, place = found[location]
            if any(is_same_place(location, skipped) for skipped in self.skipped):
                targets.left_alone[location.url] = "skipped, as asked"
            elif place.belongs_to:
                targets.left_alone[location.url] = f"belongs to {place.belongs_to}"
            elif place.problem:
                targets.unreachable[location.url] = place.problem
            else:
                targets.places[kind].append(location)
        return targets

    def _erase_from_results(
        self, place: Location, model: Model, ids: list[str], likeness: dict[str, Likeness]
    ) -> int:
        """Erases the person from results, first stopping any run that is writing them.

        Returns the number of faces that had the person as their candidate.
        """
        is_recorded = any(
            used.location == place and used.is_usable for used in Uses(model, "results").places()
        )
        while True:
            # The run that is being stopped may get in one more commit first.
            with contextlib.suppress(BusyError), running(place, take_over=True) as run:
                faces = scrub_results(run, ids, likeness)
                if is_recorded:  # Results that the user only named may be another model's.
                    run.apply_tombstones(model, already_removed=ids)
                return faces


def _marked_faces(root: Location, places: list[Location]) -> set[str]:
    """Returns the faces that these results take for an erased person's, if the model has learnt."""
    if not any(version.manifest.learnt for version in Model.versions(root)):
        return set()
    face_ids = set()
    for results in map(Results.open, places):
        for bucket, absent in product(results.buckets, (False, True)):
            rows = results.read(bucket, ["path", "status", "face_id", "never_index"], absent=absent)
            face_ids.update(rows["face_id"].filter(rows["never_index"]).to_pylist())
    return face_ids


def _kind_of(place: Location) -> Kind | None:
    return next((kind for kind in KINDS if holds(kind, place)), None)


def _without(latest: Model | None, ids: list[str]) -> ModelManifest:
    """Returns the manifest of a new version in which these people are retired and marked as erased."""
    assert latest is not None
    retired = sorted({*latest.manifest.retired, *latest.rows_of(ids).tolist()})
    erased = sorted({*latest.manifest.erased, *ids})
    return latest.draft(f"erase {ids[0]}", retired=retired, erased=erased).manifest


def _likeness(root: Location, ids: list[str]) -> dict[str, Likeness]:
    """Returns what the person looks like to each embedder, from the newest version that has them."""
    found: dict[str, Likeness] = {}
    for model in reversed(list(Model.versions(root))):
        embedder = model.manifest.embedder_id
        if embedder not in found and len(rows := model.rows_of(ids)):
            found[embedder] = Likeness(model.centres(rows), model.manifest.threshold.evidence.unlike)
    return found
