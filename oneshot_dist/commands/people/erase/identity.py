"""Works out whom an erase means: all of the person's ids and names, in any version of the model."""

from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.people.editing import classes_called, find_class
from oneshot_dist.commands.people.lookup import NameLookup
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.labelled_photos import clean_name
from oneshot_dist.files.names import name_key, name_keys
from oneshot_dist.formats.model.aliases import current_aliases
from oneshot_dist.formats.model.tombstones import Tombstone, Tombstones
from oneshot_dist.formats.model.version import Model
from oneshot_dist.formats.tables import read_table


class Subject(NamedTuple):
    """Describes the person who is to be erased."""

    person_id: str
    tombstone: Tombstone  # new and unsaved, unless an erase of the person has begun before
    name: str | None  # None if an earlier erase has already removed it
    was_trained_on: bool


def identify(versions: list[Model], who: str) -> Subject:
    """Finds the person whose name or id is `who`. `versions` are all the model's versions, oldest first."""
    latest = versions[-1]
    tombstones = Tombstones.read(latest.root)
    begun = next((tombstone for tombstone in tombstones.all if who in tombstone.ids), None)
    if not begun and not classes_called(latest, who):
        begun = tombstones.of_names([clean_name(who)])[0]
    ids = begun.ids if begun else [_person_id(versions, who)]
    rows = _person_rows(versions, ids)
    return Subject(
        person_id=ids[0],
        tombstone=begun or _new_tombstone(rows, versions, tombstones),
        name=rows[-1]["name"] if rows else None,
        was_trained_on=any(row["seen"] for row in rows),
    )


def _person_id(versions: list[Model], who: str) -> str:
    """Finds the person in the newest version that has them, which need not be the latest."""
    latest = versions[-1]
    # In a version whose merge has been rolled back, their id would lead to the other person.
    usable = [version for version in versions[:-1] if who not in version.manifest.merged] + [latest]
    # Someone who once had this very name comes before anyone whose name or alias is only like it.
    exact = (version for version in reversed(usable) if NameLookup(version).exact(who))
    alike = (version for version in reversed(usable) if classes_called(version, who))
    model = next(exact, None) or next(alike, latest)
    person_id = model.person(find_class(model, who))["person_id"]
    # The old name may have been a mistake, so it is not enough to erase the person by.
    if model is not latest and (now := classes_called(latest, person_id)):
        name = latest.person(now[0])["name"]
        raise OneShotError(
            f"{latest.root}: {who!r} has since become {name!r}; to erase that person, give that name"
        )
    return person_id


def _person_rows(versions: list[Model], ids: list[str]) -> list[dict[str, Any]]:
    """Returns the person's rows of the people tables, oldest first.

    These are the rows with one of the ids, and those of anyone who is no longer in the model and who was
    merged into the person or had their name.
    """
    latest, files = versions[-1], {file.path: file for model in versions for file in model.manifest.people}

    def rows_where(condition: pc.Expression) -> list[dict[str, Any]]:
        tables = (read_table(latest.root, file).filter(condition) for file in files.values())
        return [row for table in tables for row in table.to_pylist()]

    aliases = [old for model in versions for old, new in model.manifest.merged.items() if new in ids]
    has_id = pc.field("person_id").isin(ids + aliases)
    names = pa.array({row["name"] for row in rows_where(has_id)}, pa.string())
    rows = rows_where(has_id | pc.utf8_lower(pc.field("name")).isin(pc.utf8_lower(names)))
    owners = [latest.manifest.merged.get(row["person_id"], row["person_id"]) for row in rows]
    is_enrolled = latest.classes_of(pa.array(owners, pa.string())).is_valid().to_pylist()
    return [
        row
        for row, owner, enrolled in zip(rows, owners, is_enrolled, strict=True)
        if owner in ids or not enrolled
    ]


def _new_tombstone(rows: list[dict[str, Any]], versions: list[Model], tombstones: Tombstones) -> Tombstone:
    ids = list(dict.fromkeys(row["person_id"] for row in reversed(rows)))
    others = (
        versions[-1].active_people(["person_id", "name", "labels"]).filter(~pc.field("person_id").isin(ids))
    )
    names = {name for row in rows for name in (row["name"], *row["labels"])}
    names |= _distinctive_aliases(versions, ids, others)
    return tombstones.new(ids, names, pc.list_flatten(others["labels"]).to_pylist())


def _distinctive_aliases(versions: list[Model], ids: list[str], others: pa.Table) -> set[str]:
    """Returns the person's aliases that are unlikely to mean anyone else.

    A tombstone removes crops from shards by name. It must therefore not hold a single word such as "Bob",
    an alias that was taken back, or one that someone else goes by.
    """
    last = next(model for model in reversed(versions) if model.is_active[model.rows_of(ids)].any())
    aliases = {alias for person_id in ids for alias in last.manifest.aliases.get(person_id, [])}
    if not aliases:
        return aliases
    taken = set(name_keys(others["name"]).to_pylist())
    for person_id, names in current_aliases(versions[-1].manifest).items():
        taken.update(map(name_key, names) if person_id not in ids else ())
    return {alias for alias in aliases if " " in name_key(alias) and name_key(alias) not in taken}
