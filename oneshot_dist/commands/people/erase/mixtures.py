"""Finds what an erased person left in other people's classes, through a merge that was later rolled back.

A merge makes a class whose vectors and labels come from both people. In the versions that hold such a class,
it is removed, and the people in it who are not being erased get back the classes that they had before.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import pyarrow.compute as pc

from oneshot_dist.formats.model.tombstones import Tombstone, Tombstones
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.tables import read_table


class Separation(NamedTuple):
    """Lists the changes that take the erased person out of other people's classes in one version."""

    removed_rows: list[int]
    restored_rows: list[int]
    merged: dict[str, str]  # the merges that still stand


class Mixtures:
    """Traces the classes that a merge ever made from the erased person and someone else."""

    def __init__(self, versions: list[Model], tombstone: Tombstone) -> None:
        """`versions` are all the model's versions, oldest first."""
        self._erased = set(tombstone.ids)
        self._tombstones = Tombstones(versions[0].root, [tombstone])
        # These people were at some time in one class with the erased person.
        self._partners = {person for model in versions for person in self._joined_in(model)} - self._erased
        # This is the version that first held each of their classes, by training, row and enrolment.
        self._origins: dict[tuple[str, int, str], Model] = {}
        self._classes: dict[int, dict[int, dict[str, Any]]] = {}
        for model in versions if self._partners else ():
            # A model caches its tables, so reading through a copy lets them be freed.
            fresh = Model(model.root, model.version, model.manifest)
            self._classes[model.version] = {
                row: fresh.person(row) for row in fresh.rows_of(self._partners).tolist()
            }
            for row, person in self._classes[model.version].items():
                self._origins.setdefault((model.manifest.id, row, person["enrolment"]), model)

    def separate(self, model: Model) -> Separation:
        """Returns the mixed classes to remove from this version, and the earlier classes to restore."""
        classes, merged = self._classes.get(model.version, {}), dict(model.manifest.merged)
        removed = [row for row in classes if self._is_mixed(model, row)]
        without_class = self._erased | {classes[row]["person_id"] for row in removed if model.is_active[row]}
        # Rows go newest first, since a person's newest class holds everyone merged into them by then.
        members = defaultdict(list)
        for row in sorted(set(classes) - set(removed), reverse=True):
            members[classes[row]["person_id"]].append(row)
        restored = []
        still_merged: dict[str, str] = {}
        for person_id, (row, *_) in members.items():
            if merged.get(person_id, person_id) in without_class and person_id not in still_merged:
                restored.append(row)
                earlier_merges = self._origin(model, row).manifest.merged
                still_merged |= {old: new for old, new in earlier_merges.items() if new == person_id}
        unaffected = {old: new for old, new in merged.items() if new not in without_class}
        remaining = {old: new for old, new in (unaffected | still_merged).items() if old not in self._erased}
        return Separation(removed, restored, remaining)

    def crops_added_while_merged(self, versions: list[Model]) -> set[bytes]:
        """Returns the crops that the partners have only in mixed versions, since those may be of either."""
        if not self._partners:
            return set()
        crops: dict[bool, set[bytes]] = {True: set(), False: set()}
        files = {
            (file.path, bool(self.separate(model).removed_rows)): file
            for model in versions
            for file in model.manifest.enrolled
        }
        for (_, is_mixed), file in files.items():
            photos = read_table(versions[0].root, file).filter(
                pc.field("person_id").isin(list(self._partners))
            )
            crops[is_mixed].update(photos["jpeg"].to_pylist())
        return crops[True] - crops[False]

    def _joined_in(self, model: Model) -> set[str]:
        """Returns every id in this version's merges that involve the erased person."""
        merged = model.manifest.merged
        # An erase by the first release forgot the merge, but left this description of it.
        match model.manifest.change.split():
            case ["merge", old, "into", new]:
                merged = {old: new} | merged
        kept = {new for old, new in merged.items() if old in self._erased or new in self._erased}
        return kept | {old for old, new in merged.items() if new in kept}

    def _origin(self, model: Model, row: int) -> Model:
        return self._origins[model.manifest.id, row, self._classes[model.version][row]["enrolment"]]

    def _is_mixed(self, model: Model, row: int) -> bool:
        person = self._classes[model.version][row]
        if any(self._tombstones.of_names(person["labels"])):
            return True
        # A class that a training made holds only the photos of its labels; any other builds on older classes.
        return bool(person["enrolment"]) and person["person_id"] in self._joined_in(self._origin(model, row))
