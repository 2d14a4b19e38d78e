"""Finds, lists, renames and merges a model's people."""

import re
import secrets
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.labelled_photos import clean_name
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.uses import Uses
from oneshot_dist.formats.model.version import PEOPLE, Model, ModelManifest
from oneshot_dist.formats.results.run import running
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.formats.tables import read_table, write_table
from oneshot_dist.messages import notice

LISTED = ["person_id", "name", "photos", "low_shot", "wikidata", "source"]
_WIKIDATA_ID = re.compile(r"(?:https?://www\.wikidata\.org/\w+/)?(Q\d+)", re.IGNORECASE)


def list_people(root: Location, containing: str | None = None) -> pa.Table:
    people = Model.open(root).active_people(LISTED)
    if containing:
        people = people.filter(pc.match_substring(people["name"], clean_name(containing), ignore_case=True))
    return people.sort_by([("name", "ascending"), ("person_id", "ascending")])


def classes_called(model: Model, who: str) -> list[int]:
    """Returns the rows of the active classes that have this id or, failing that, this name."""
    for column, wanted in (("person_id", model.manifest.merged.get(who, who)), ("name", clean_name(who))):
        matches = pc.equal(model.people([column])[column], wanted).fill_null(False).to_numpy()
        if rows := (matches & model.is_active).nonzero()[0].tolist():
            return rows
    return []


def find_class(model: Model, who: str) -> int:
    """Returns the row of the one active class with this id or name. It is an error if there is not one."""
    if len(found := classes_called(model, who)) == 1:
        return found[0]
    if not found:
        raise OneShotError(
            f"{model.root}: has nobody called {who!r}; `oneshot people list` shows who is there"
        )
    ids = ", ".join(model.person(row)["person_id"] for row in found)
    raise OneShotError(f"{model.root}: {len(found)} people are called {who!r}; give one of their ids: {ids}")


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
        row, files = find_class(model, who), list(model.manifest.people)
        person = model.person(row)
        person_id, has_namesake = person["person_id"], bool(set(classes_called(model, name)) - {row})
        for number, file in enumerate(files if person | details != person else ()):
            if row < len(people := read_table(root, file)):
                changed = [people[:row], pa.Table.from_pylist([person | details], PEOPLE), people[row + 1 :]]
                path = f"versions/{secrets.token_hex(8)}/people.parquet"
                files[number] = write_table(root, path, pa.concat_tables(changed))
                break
            row -= len(people)
        return model.draft(f"rename {person_id}", people=files).manifest

    model = Model.revise(root, renamed)
    if has_namesake:
        notice(f"warning: someone else is called {name!r} too; if they are one person, use `people merge`")
    return {"version": model.version, "person_id": person_id, "results_updated": _update_results(model)}


def merge(root: Location, who: str, into: str) -> dict[str, Any]:
    """Joins two people into one, who has the id and the name of `into`."""
    from oneshot_dist.recognize.enrolment.revision import Enrolment, enrol

    person_id = ""

    def merged(model: Model) -> ModelManifest:
        nonlocal person_id
        rows = [find_class(model, person) for person in (into, who)]
        kept, other = map(model.person, rows)
        person_id, other_id = kept["person_id"], other["person_id"]
        if rows[0] == rows[1]:
            return model.manifest
        if kept["wikidata"] and other["wikidata"] not in (None, kept["wikidata"]):
            raise OneShotError(f"{who} is {other['wikidata']} on Wikidata, and {into} is {kept['wikidata']}")
        person = other | {key: value for key, value in kept.items() if value}
        person["labels"] = kept["labels"] + other["labels"]
        aliases = {old: person_id if new == other_id else new for old, new in model.manifest.merged.items()}
        aliases[other_id] = person_id
        change = f"merge {other_id} into {person_id}"
        return enrol(model.draft(change, merged=aliases), [Enrolment(person, rows, [])], change).manifest

    model = Model.revise(root, merged)
    return {"version": model.version, "person_id": person_id, "results_updated": _update_results(model)}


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
