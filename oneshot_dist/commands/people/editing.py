"""Lists, renames and merges a model's people, and gives them aliases."""

import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.commands.people.lookup import NameLookup
from oneshot_dist.commands.people.threshold_change import threshold_change
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.labelled_photos import clean_name
from oneshot_dist.files.names import name_key, name_keys
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.aliases import current_aliases
from oneshot_dist.formats.model.tombstones import Tombstones
from oneshot_dist.formats.model.uses import Uses
from oneshot_dist.formats.model.version import PEOPLE, Model, ModelManifest, new_version_folder
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import read_table, write_table
from oneshot_dist.messages import notice

LISTED = ["person_id", "name", "photos", "low_shot", "wikidata", "source"]
_WIKIDATA_ID = re.compile(r"(?:https?://www\.wikidata\.org/\w+/)?(Q\d+)", re.IGNORECASE)


def list_people(model: Model, containing: str | None = None) -> list[dict[str, Any]]:
    """Returns everyone in order of name, or only those with a name or an alias that holds the text."""
    people, aliases = model.active_people(LISTED), current_aliases(model.manifest)
    if key := name_key(containing or ""):
        ids = [who for who, names in aliases.items() if any(key in name_key(name) for name in names)]
        has_alias = pc.is_in(people["person_id"], pa.array(ids, pa.string()))
        people = people.filter(pc.or_(pc.match_substring(name_keys(people["name"]), key), has_alias))
    listed = people.sort_by([("name", "ascending"), ("person_id", "ascending")]).to_pylist()
    for person in listed:
        person["aliases"] = aliases.get(person["person_id"], [])
    return listed


def classes_called(model: Model, who: str) -> list[int]:
    """Returns the rows of the active classes that best match this id, name or alias."""
    return NameLookup(model).called(who)


def find_class(model: Model, who: str) -> int:
    """Returns the row of the one active class that `who` means. It is an error if there is not one."""
    return NameLookup(model).find(who)


def with_details(model: Model, details: dict[int, dict[str, Any]], change: str) -> Model:
    """Returns a version in which these rows of the people table have new values, for the caller to commit."""
    files, first = list(model.manifest.people), 0
    for number, file in enumerate(files):
        if first > max(details, default=-1):
            break
        people = stored = read_table(model.root, file)
        for row in (row - first for row in details if 0 <= row - first < len(stored)):
            person = stored[row : row + 1].to_pylist()[0] | details[first + row]
            people = pa.concat_tables(
                [people[:row], pa.Table.from_pylist([person], PEOPLE), people[row + 1 :]]
            )
        if not people.equals(stored):
            files[number] = write_table(model.root, f"{new_version_folder()}/people.parquet", people)
        first += len(stored)
    return model.draft(change, people=files)


def checked_details(name: str | None, wikidata: str | None, source: str | None) -> dict[str, str]:
    """Validates and normalises a person's details, and returns the ones that were given."""
    if name is not None and not clean_name(name):
        raise OneShotError("a person's name cannot be empty")
    item = _WIKIDATA_ID.fullmatch((wikidata or "").strip())
    if wikidata and not item:
        raise OneShotError(f"{wikidata!r} is not a Wikidata id such as Q42")
    details = {"name": name and clean_name(name), "wikidata": item and item[1].upper(), "source": source}
    return {key: value for key, value in details.items() if isinstance(value, str) and value}


def rename(root: Location, who: str, name: str, wikidata: str | None = None) -> dict[str, Any]:
    """Changes a person's name, and their Wikidata id if one is given, in a new version of the model."""
    details = checked_details(name, wikidata, None)
    person_id, has_namesake = "", False

    def renamed(model: Model) -> ModelManifest:
        nonlocal person_id, has_namesake
        row = find_class(model, who)
        person_id, has_namesake = (
            model.person(row)["person_id"],
            bool(set(classes_called(model, name)) - {row}),
        )
        return with_details(model, {row: details}, f"rename {person_id}").manifest

    model = Model.revise(root, renamed)
    if has_namesake:
        notice(f"warning: someone else is called {name!r} too; if they are one person, use `people merge`")
    return {"version": model.version, "person_id": person_id, "results_updated": _update_results(model)}


def alias(root: Location, who: str, names: list[str], remove: bool = False) -> dict[str, Any]:
    """Gives a person other names that they go by, or takes those away, in a new version of the model."""
    names = [checked_details(name, None, None)["name"] for name in names]
    person_id = ""

    def changed(model: Model) -> ModelManifest:
        nonlocal person_id
        row = find_class(model, who)
        person_id = model.person(row)["person_id"]
        aliases = (_without_aliases if remove else _with_aliases)(model, row, names)
        return model.draft(f"aliases of {person_id}", aliases=aliases).manifest

    model = Model.revise(root, changed)
    return {
        "version": model.version,
        "person_id": person_id,
        "aliases": current_aliases(model.manifest).get(person_id, []),
        "results_updated": _update_results(model),
    }


def _with_aliases(model: Model, row: int, names: list[str]) -> dict[str, list[str]]:
    person, aliases, lookup = model.person(row), dict(model.manifest.aliases), NameLookup(model)
    person_id = person["person_id"]
    known = {person["name"], *current_aliases(model.manifest).get(person_id, [])}
    for name in (name for name in dict.fromkeys(names) if name not in known):
        if Tombstones.read(model.root).of_names([name])[0]:
            raise OneShotError(f"{model.root}: someone called {name!r} was erased, so it cannot be an alias")
        if set(lookup.called(name)) - {row}:
            notice(f"warning: someone else is called {name!r} too")
        aliases[person_id] = [*aliases.get(person_id, []), name]
    return aliases


def _without_aliases(model: Model, row: int, names: list[str]) -> dict[str, list[str]]:
    person, manifest = model.person(row), model.manifest
    known, unwanted = current_aliases(manifest).get(person["person_id"], []), set()
    for name in names:
        matches = [name] if name in known else [alias for alias in known if name_key(alias) == name_key(name)]
        if not matches:
            raise OneShotError(f"{model.root}: {person['name']} has no alias {name!r}")
        unwanted.update(matches)
    aliases = dict(manifest.aliases)
    for owner in aliases:
        if manifest.merged.get(owner, owner) == person["person_id"]:
            aliases[owner] = [alias for alias in aliases[owner] if alias not in unwanted]
    return {owner: left for owner, left in aliases.items() if left}


def merge(root: Location, who: str, into: str) -> dict[str, Any]:
    """Joins two people into one, who has the id and the name of `into`. The other name becomes an alias."""
    from oneshot_dist.recognize.enrolment.revision import Enrolment, enrol

    before, person_id = Model.open(root), ""

    def merged(model: Model) -> ModelManifest:
        nonlocal before, person_id
        before = model
        rows = [find_class(model, person) for person in (into, who)]
        kept, other = map(model.person, rows)
        person_id, other_id = kept["person_id"], other["person_id"]
        if rows[0] == rows[1]:
            return model.manifest
        if kept["wikidata"] and other["wikidata"] not in (None, kept["wikidata"]):
            raise OneShotError(f"{who} is {other['wikidata']} on Wikidata, and {into} is {kept['wikidata']}")
        person = other | {key: value for key, value in kept.items() if value}
        person["labels"] = kept["labels"] + other["labels"]
        new_ids = {old: person_id if new == other_id else new for old, new in model.manifest.merged.items()}
        new_ids[other_id] = person_id
        aliases = dict(model.manifest.aliases)
        if other["name"] != kept["name"]:
            aliases[other_id] = [other["name"], *aliases.get(other_id, [])]
        change = f"merge {other_id} into {person_id}"
        model = model.draft(change, merged=new_ids, aliases=aliases)
        return enrol(model, [Enrolment(person, rows, [])], change).manifest

    model = Model.revise(root, merged)
    return {
        "version": model.version,
        "person_id": person_id,
        "results_updated": _update_results(model),
        **threshold_change(before, model),
    }


def _update_results(model: Model) -> int:
    """Gives the new names to results that follow this training, so that they need no run of `tag`."""
    updated = 0
    for place in Uses(model, "results").places():
        if place.problem:
            notice(f"{place.location}: {place.problem}. Its next run of tag will take the change.")
        if not place.is_usable:
            continue
        try:
            *_, current = Results.open(place.location).manifest.namings.values()
            if current.training == model.manifest.id:
                with running(place.location) as run:
                    # A change made just after this one may have got here first, and must not be undone.
                    run.adopt(Model.open(model.root))
                updated += 1
        except (OneShotError, OSError) as error:
            notice(f"{error}. Its next run of tag will take the change.")
    return updated
