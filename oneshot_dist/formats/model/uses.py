"""The shards and results that have been used with a model, so that a rename or an erase can reach them.

A record says where the place was and where the model was at the time. If the model is elsewhere now, the
place is first looked for at the same relative path, as in a project that was moved or copied. Failing that,
the recorded path is used, unless the original model is still there: then the place is the original's.
"""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Literal

from oneshot_dist.errors import OneShotError, described
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.ownership import (
    Owner,
    copy_refusal,
    other_copy_at,
    owning_copy,
    require_owner,
    shares_history,
)
from oneshot_dist.formats.model.relocation import is_same_place, moved_along
from oneshot_dist.formats.records import Record, fingerprint
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.shards.shard_set import MANIFEST
from oneshot_dist.messages import notice

if TYPE_CHECKING:
    from oneshot_dist.formats.model.version import Model, ModelManifest

Kind = Literal["shards", "results"]
KINDS: tuple[Kind, ...] = ("shards", "results")


class Use(Record):
    """The record of where some shards or results were, and where the model was, when they were used."""

    FORMAT = "oneshot-use"

    place: str
    model: str
    source: str | None = None  # for shards, a fingerprint of what was ingested; an erase does not change it


@dataclass(frozen=True)
class Place:
    """Where some recorded shards or results are now."""

    location: Location
    problem: str | None = None  # why it cannot be reached
    belongs_to: str | None = None  # the other model whose data it is

    @property
    def is_usable(self) -> bool:
        return not self.problem and not self.belongs_to


def holds(kind: Kind, place: Location) -> bool:
    """Returns whether the folder holds shards or results, whichever `kind` says."""
    if kind == "shards":
        return (place / MANIFEST).is_file()
    return (place / "parts").is_folder() and bool(Results.latest(place).manifest.namings)


class Uses:
    """One model's records of one kind of place."""

    def __init__(self, model: Model, kind: Kind) -> None:
        self._model, self._kind = model, kind

    def places(self) -> list[Place]:
        """Returns each place once, in order of path."""
        found: dict[Location, Place] = {}
        for use in self._records().values():
            place = self._locate(use)
            if place.location not in found or found[place.location].belongs_to:
                found[place.location] = place
        return sorted(found.values(), key=lambda place: place.location.url)

    def locate(self, recorded: Location) -> Place:
        """Returns where the place that was recorded under this path is now."""
        use = self._records().get(self._file_name(recorded))
        return self._locate(use) if use else self._examine(recorded)

    def require_allowed(self, results: Results) -> None:
        """Refuses results that belong to another model, or to another copy of this one."""
        require_owner(self._model, results)
        if results.manifest.namings and not Owner.read(results.root):
            use = self._records().get(self._file_name(results.root))
            if use and other_copy_at(self._model, Location(use.model)):
                raise copy_refusal(self._model, results.root, Location(use.model))

    def record(self, place: Location) -> None:
        """Records that the place was used with the model. If the model is read-only, this only warns."""
        try:
            self._follow_move()
            self._write(self._file_name(place), place)
        except OSError as error:
            notice(
                f"warning: {self._model.root} is not writable ({error}); "
                f"an erase will need --{self._kind} {place}"
            )

    def _follow_move(self) -> None:
        """Brings the records up to date after a move, so that a later copy can tell what is this model's."""
        for name, use in self._records().items():
            if use.model != self._model.root.url and (place := self._locate(use)).is_usable:
                self._write(self._file_name(place.location), place.location)
                self._write(name, place.location)

    def _write(self, name: str, place: Location) -> None:
        source = _ingested_source(place) if self._kind == "shards" else None
        data = Use(place=place.url, model=self._model.root.url, source=source).to_bytes()
        file = self._model.root / f"uses/{name}"
        if not file.is_file() or file.read() != data:
            file.write(data)

    def _file_name(self, place: Location) -> str:
        return f"{self._kind}-{fingerprint(place.url)}"

    def _records(self) -> dict[str, Use]:
        """Returns the records by file name.

        The first release stored a bare path, and nothing for the shards of a training, so those are completed
        here.
        """
        records = {}
        for entry in (self._model.root / "uses").files():
            file = Location(entry.url)
            if file.name.startswith(f"{self._kind}-"):
                text = file.read().decode()
                records[file.name] = Use.load(file) if text.startswith("{") else self._from_path(text)
        for shards in self._training_shards:
            if (name := self._file_name(Location(shards))) not in records:
                records[name] = self._from_path(shards)
        return records

    @cached_property
    def _trainings(self) -> list[ModelManifest]:
        versions = self._model.versions(self._model.root)
        return list({version.manifest.id: version.manifest for version in versions}.values())

    @property
    def _training_shards(self) -> set[str]:
        return {training.shards for training in self._trainings} if self._kind == "shards" else set()

    def _from_path(self, path: str) -> Use:
        """Makes a record of a bare path, working out where the model probably was from its `out` setting."""
        place, model = Location(path), self._model
        roots = [root for training in self._trainings for root in _possible_roots(training, place)]
        folders = set(PurePosixPath(path).parents)
        # The folders that have the most parents in common with the place come first.
        roots.sort(key=lambda root: -len(folders.intersection(PurePosixPath(root.url).parents)))
        uses = [Use(place=path, model=root.url) for root in roots]
        for root, use in zip(roots, uses, strict=True):
            if is_same_place(root, model.root):
                return use
            if self._original_remains(use):
                if path in self._training_shards or self._is_recorded_by(root, place):
                    return use
                return Use(place=path, model=model.root.url)  # This copy recorded it, after it was made.
        moved = (use for use in uses if self._moved_with_model(use))
        return next(moved, Use(place=path, model=model.root.url))

    def _was_downloaded_from(self, place: Location) -> bool:
        """Returns whether the model is on a disk and the place is in a bucket.

        Such a model never reads the bucket to learn about its past, since this machine may have no access to
        it.
        """
        return self._model.root.is_local and not place.is_local

    def _is_recorded_by(self, model_root: Location, place: Location) -> bool:
        if self._was_downloaded_from(model_root):
            return not place.is_local
        try:
            return (model_root / f"uses/{self._file_name(place)}").is_file()
        except OSError, OneShotError:
            return True

    def _locate(self, use: Use) -> Place:
        recorded = Location(use.place)
        if is_same_place(Location(use.model), self._model.root):
            return self._examine(recorded)
        if moved := self._moved_with_model(use):
            return self._examine(moved)
        if self._original_remains(use):
            return Place(recorded, belongs_to=use.model)
        return self._examine(recorded)

    def _original_remains(self, use: Use) -> bool:
        """Returns whether this model is a copy of one that is still where the record was made."""
        original = Location(use.model)
        try:
            return self._was_downloaded_from(original) or self._model.has_copy_at(original)
        except OSError, OneShotError:  # When in doubt, nothing of the original's is touched.
            return True

    def _moved_with_model(self, use: Use) -> Location | None:
        """Returns the place that was moved or copied together with the model, if there is one."""
        recorded = Location(use.place)
        moved = moved_along(recorded, Location(use.model), self._model.root)
        if not moved or is_same_place(moved, recorded) or self._examine(moved).problem:
            return None
        if self._kind == "results":
            is_same_data = shares_history(self._model, Results.latest(moved))
        elif use.source:
            is_same_data = _ingested_source(moved) == use.source
        elif self._was_downloaded_from(recorded) or self._examine(recorded).problem:
            is_same_data = True  # They have left their old place, and nothing else is known of them.
        else:
            is_same_data = _ingested_source(moved) == _ingested_source(recorded)
        return moved if is_same_data else None

    def _examine(self, place: Location) -> Place:
        try:
            if not holds(self._kind, place):
                return Place(place, problem=f"no {self._kind} are there now")
            if self._kind == "results":
                if not shares_history(self._model, Results.latest(place)):
                    return Place(place, belongs_to="another model")
                if copy := owning_copy(self._model, place):
                    return Place(place, belongs_to=copy.url)
        except (OSError, OneShotError) as error:
            return Place(place, problem=described(error))
        return Place(place)


def _possible_roots(training: ModelManifest, place: Location) -> list[Location]:
    """Returns the folders that a training may have written its model to.

    There can be several, because a relative `out` was stored without the working folder.
    """
    out = training.spec.get("out") or "."
    if out.startswith(("/", "~")) or "://" in out:
        return [Location.of(out)]
    ending = [part for part in PurePosixPath(out).parts if part != ".."]
    nearby = (path for path in (place, Location(training.shards)) if path.is_local)
    folders = dict.fromkeys(folder for path in nearby for folder in PurePosixPath(path.url).parents)
    return [Location.of(folder.joinpath(*ending)) for folder in folders]


def _ingested_source(shards_root: Location) -> str | None:
    try:
        return json.loads((shards_root / "plan.json").read())["fingerprint"]
    except FileNotFoundError, ValueError, KeyError:  # Shards that `ingest` did not write have no plan.
        return None
