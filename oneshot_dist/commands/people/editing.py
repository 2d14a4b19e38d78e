"""Finding, listing, renaming and merging a model's people."""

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


def list_people(root: Location, containing: str | None = None) -> pa.Table:
    people = Model.open(root).active_people(LISTED)
    if containing:
        people = people.filter(pc.match_substring(people["name"], clean_name(containing), ignore_case=True))
    return people.sort_by([("name", "ascending"), ("person_id", "ascending")])


def classes_called(model: Model, who: str) -> list[int]:
    """The living classes with this id, or else this name."""
    for column, wanted in (("person_id", model.manifest.merged.get(who, who)), ("name", clean_name(who))):
        matches = (
            pc.equal(model.people([column])[column], wanted).fill_null(False).to_numpy() & model.is_active
        )
        if matches.any():
            return matches.nonzero()[0].tolist()
    return []


def find_class(model: Model, who: str) -> int:
    if len(found := classes_called(model, who)) == 1:
        return found[0]
    if not found:
        raise OneShotError(
            f"{model.root}: has nobody called {who!r}; `oneshot people list` shows who is there"
        )
    ids = ", ".join(model.person(row)["person_id"] for row in found)
    raise OneShotError(f"{model.root}: {len(found)} people are called {who!r}; give one of their ids: {ids}")


def checked_details(name: str | None, wikidata: str | None, source: str | None) -> dict[str, str]:
    """Those that are given."""
    if name is not None and not clean_name(name):
        raise OneShotError("a person's name cannot be empty")
    item = re.fullmatch(
        r"(?:https?://www\.wikidata\.org/\w+/)?(Q\d+)", (wikidata or "").strip(), re.IGNORECASE
    )
    if wikidata and not item:
        raise OneShotError(f"{wikidata!r} is not a Wikidata id such as Q42")
    details = {"name": name and clean_name(name), "wikidata": item and item[1].upper(), "source": source}
    return {key: value for key, value in details.items() if isinstance(value, str) and value}


def rename(root: Location, who: str, name: str, wikidata: str | None = None) -> dict[str, Any]:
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
    return {"version": model.version, "person_id": person_id, "results_updated": _pass_on(model)}


def merge(root: Location, who: str, into: str) -> dict[str, Any]:
    """`into` keeps their id and name."""
    from oneshot_dist.recognize.enrolment.revision import Enrolment, enrol

    person_id = ""

    def merged(model: Model) -> ModelManifest:
        nonlocal person_id
        rows = [find_class(model, each) for each in (into, who)]
        kept, gone = map(model.person, rows)
        person_id = kept["person_id"]
        if rows[0] == rows[1]:
            return model.manifest
        if kept["wikidata"] and gone["wikidata"] not in (None, kept["wikidata"]):
            raise OneShotError(f"{who} is {gone['wikidata']} on Wikidata, and {into} is {kept['wikidata']}")
        person = (
            gone
            | {key: value for key, value in kept.items() if value}
            | {"labels": kept["labels"] + gone["labels"]}
        )
        aliases = model.manifest.merged | {gone["person_id"]: gone["person_id"]}
        aliases = {
            old: kept["person_id"] if new == gone["person_id"] else new for old, new in aliases.items()
        }
        change = f"merge {gone['person_id']} into {kept['person_id']}"
        return enrol(model.draft(change, merged=aliases), [Enrolment(person, rows, [])], change).manifest

    model = Model.revise(root, merged)
    return {"version": model.version, "person_id": person_id, "results_updated": _pass_on(model)}


def _pass_on(model: Model) -> int:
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
