"""Turns the arguments of `people add` into requests, one for each person."""

from collections import defaultdict
from dataclasses import dataclass, field

from oneshot_dist.commands.people.editing import checked_details
from oneshot_dist.errors import OneShotError
from oneshot_dist.files.labelled_photos import list_source
from oneshot_dist.files.photos import list_photos
from oneshot_dist.files.spreadsheet import read_csv, resolve_path
from oneshot_dist.files.storage import Location


@dataclass
class Request:
    """Asks to add photos to the person with `person_id` or, failing that, with the name in `details`.

    With `new`, the photos are of a new person even if someone already has that name.
    """

    details: dict[str, str]
    photos: dict[str, str | None]  # each path, and a note of where it is from
    person_id: str | None = None
    new: bool = False
    labels: list[str] = field(default_factory=list)  # for a new person, the name of their synced folder


def person_request(
    name: str | None, person_id: str | None, new: bool, wikidata: str | None, source: str | None
) -> Request:
    """Returns a request that says whom the photos are of, and has no photos yet."""
    if bool(name) == bool(person_id) or (new and person_id):
        raise OneShotError("give photos, and either a name or the id of someone enrolled")
    return Request(checked_details(name, wikidata, source), {}, person_id, new)


def one_person(
    photos: list[str],
    name: str | None,
    person_id: str | None,
    new: bool,
    wikidata: str | None,
    source: str | None,
) -> Request:
    """Returns the request for one person's photos. A folder stands for all the photos in it."""
    request = person_request(name, person_id, new, wikidata, source)
    if not photos:
        raise OneShotError("give photos of the person")
    for place in map(Location.of, photos):
        found = sorted(photo.url for photo in list_photos(place)) if place.is_folder() else [place.url]
        if not found:
            raise OneShotError(f"{place}: no photos found")
        request.photos |= dict.fromkeys(found, source)
    return request


def many_people(source: Location) -> list[Request]:
    """Reads requests from a folder that has a subfolder for each person, or from a CSV file.

    In a CSV file, people of the same name are told apart by their ids or their Wikidata ids.
    """
    rows, wikidata_ids = [], defaultdict(set)
    for line, path, name, person_id, wikidata, note in _rows(source):
        try:
            details = checked_details(None if person_id else name, wikidata, note)
        except OneShotError as error:
            raise OneShotError(f"{source}, line {line}: {error}") from None
        rows.append((line, path, person_id, details))
        wikidata_ids[person_id or details["name"]].update([details["wikidata"]] if wikidata else [])
    requests: dict[tuple[str, ...], Request] = {}
    owners: dict[str, Request] = {}
    for line, path, person_id, details in rows:
        who = person_id or details["name"]
        if len(candidates := {details["wikidata"]} if "wikidata" in details else wikidata_ids[who]) > 1:
            raise OneShotError(
                f"{source}, line {line}: several people are called {who!r}; give the Wikidata id"
            )
        request = requests.setdefault((who, *candidates), Request({}, {}, person_id or None))
        request.details, request.photos[path] = details | request.details, details.get("source")
        if owners.setdefault(path, request) is not request:
            raise OneShotError(f"{source}, line {line}: {path} is given for two people")
    if not requests:
        raise OneShotError(f"{source}: no photos found")
    return list(requests.values())


def _rows(source: Location) -> list[tuple[int, str, str, str, str, str]]:
    """Returns each photo's line number, path, name, person id, Wikidata id and note of its source."""
    if not source.is_file():
        return [(0, file.url, name, "", "", "") for file, name in list_source(source).photos]
    if not source.name.lower().endswith((".csv", ".tsv", ".txt")):
        raise OneShotError(f"{source}: say whose photo this is with --name, or give a folder or a CSV")
    rows = read_csv(source, ["path", "person|name"], ["person_id", "wikidata|wikidata_id", "source"])
    return [
        (line, resolve_path(path, source.parent), name, person_id, wikidata, note)
        for line, (path, name, person_id, wikidata, note) in rows
    ]
