"""Finds a model's people by id, name or alias."""

from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.labelled_photos import clean_name
from oneshot_dist.files.names import name_key, name_keys
from oneshot_dist.formats.model.aliases import current_aliases
from oneshot_dist.formats.model.removals import Removal, digest, removed_people
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.version import Model


class NameLookup:
    """Looks up names in one version of a model. It keeps what it computes, so use one for many names."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def exact(self, who: str) -> list[int]:
        """Returns the rows of the active classes that have this id or, failing that, this very name."""
        model = self._model
        by_id = self._rows(model.people(["person_id"])["person_id"], model.manifest.merged.get(who, who))
        return by_id or self._rows(model.people(["name"])["name"], clean_name(who))

    def called(self, who: str) -> list[int]:
        """Returns the best matches: by id, by name, by alias, or else with case and accents ignored."""
        if rows := self.exact(who):
            return rows
        name, key = clean_name(who), name_key(who)
        # A command that is repeated after its person has gone must not fall on someone with a like name.
        if not key or digest(name) in self._removed or self._tombstones.of_names([name])[0]:
            return []
        aliases = self._aliases.get(key, [])
        if rows := self._rows_of([person_id for person_id, alias in aliases if alias == name]):
            return rows
        return sorted({*self._rows(self._keys, key), *self._rows_of([person_id for person_id, _ in aliases])})

    def find(self, who: str) -> int:
        """Returns the row of the one active class that `who` means. It is an error if there is not one."""
        model = self._model
        if len(found := self.called(who)) == 1:
            return found[0]
        if not found:
            raise OneShotError(
                f"{model.root}: has nobody called {who!r}; `oneshot people list` shows who is there"
            )
        ids = ", ".join(model.person(row)["person_id"] for row in found)
        raise OneShotError(
            f"{model.root}: {len(found)} people are called {who!r}; give one of their ids: {ids}"
        )

    def _rows(self, column: pa.ChunkedArray, wanted: str) -> list[int]:
        matches = pc.equal(column, wanted).fill_null(False).to_numpy()
        return (matches & self._model.is_active).nonzero()[0].tolist()

    def _rows_of(self, ids: list[str]) -> list[int]:
        return [row for row in self._model.rows_of(ids).tolist() if self._model.is_active[row]] if ids else []

    @cached_property
    def _keys(self) -> pa.ChunkedArray:
        return name_keys(self._model.people(["name"])["name"])

    @cached_property
    def _aliases(self) -> dict[str, list[tuple[str, str]]]:
        """Each alias with its person's id, under the alias's key."""
        by_key: dict[str, list[tuple[str, str]]] = {}
        for person_id, aliases in current_aliases(self._model.manifest).items():
            for alias in aliases:
                by_key.setdefault(name_key(alias), []).append((person_id, alias))
        return by_key

    @cached_property
    def _removed(self) -> dict[str, Removal]:
        return removed_people(self._model.manifest.removed)

    @cached_property
    def _tombstones(self) -> Tombstones:
        return Tombstones.read(self._model.root)
