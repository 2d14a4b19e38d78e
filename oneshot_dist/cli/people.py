"""The `oneshot people` commands, which change who is enrolled in a model."""

import sys
from typing import Annotated

import typer

from oneshot_dist.cli.arguments import AsJson, Detector, ModelPath, group, location
from oneshot_dist.cli.output import Summary, answer, show_rows, show_values
from oneshot_dist.errors import OneShotError

app = group("Keep a model's gallery: sync, add, list, rename, merge, remove and erase people.")

Who = Annotated[str, typer.Argument(metavar="NAME|ID")]
Wikidata = Annotated[str | None, typer.Option(help="Their Wikidata id, such as Q42.")]
DifferentPerson = Annotated[
    bool, typer.Option("--different-person", help="They are not the person whom they look like.")
]


@app.command()
def sync(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="It is made if it is not there.")],
    source: Annotated[
        str,
        typer.Argument(metavar="FOLDER|CSV", help="A folder for each person, or a CSV of path and person."),
    ],
    embedder: Annotated[
        str | None, typer.Option(help="For a new model: sface (default) or an ONNX file.")
    ] = None,
    detector: Annotated[
        str | None,
        typer.Option(help="yunet, a YuNet ONNX file, or none. Default: the model's own, or yunet."),
    ] = None,
    face: Annotated[str, typer.Option(help="The labelled face: dominant or central.")] = "dominant",
    remove: Annotated[
        bool, typer.Option("--remove", help="Remove the photos and people that are gone.")
    ] = False,
    different_person: DifferentPerson = False,
    as_json: AsJson = False,
) -> None:
    """Make a model from labelled photos, or add those that are new."""

    def work() -> Summary:
        from oneshot_dist.commands.sync import job
        from oneshot_dist.commands.sync.settings import SyncSettings

        settings = SyncSettings(embedder, detector, face, remove, different_person)
        return job.sync(location(model), location(source), settings)

    answer(work, as_json)


@app.command()
def add(
    model: ModelPath,
    photos: Annotated[
        list[str] | None, typer.Argument(help="Photos; or, with no name, a folder or CSV as for ingest.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="Of someone new, or already enrolled.")] = None,
    person_id: Annotated[str | None, typer.Option("--id", help="Of someone already enrolled.")] = None,
    new: Annotated[bool, typer.Option("--new", help="Not the enrolled person of the same name.")] = False,
    wikidata: Wikidata = None,
    source: Annotated[str | None, typer.Option(help="A note of where the photos are from.")] = None,
    detector: Detector = None,
    faces: Annotated[
        list[str] | None,
        typer.Option(
            "--face",
            help="The labelled face: dominant (default), central, or its number from the left. "
            "With --results, the ids of faces.",
        ),
    ] = None,
    results: Annotated[str | None, typer.Option(help="Take the faces from what tag wrote.")] = None,
    face_group: Annotated[
        str | None, typer.Option("--group", help="With --results: a group that discover found.")
    ] = None,
    different_person: DifferentPerson = False,
    as_json: AsJson = False,
) -> None:
    """Enrol people from one photo or more, with no training."""

    def work() -> Summary:
        from oneshot_dist.commands.people.add import adding, additions, from_archive

        if results:
            if photos and not faces:
                raise OneShotError("give either photos or --results, not both")
            # An option takes one value, so the ids that follow the first arrive as arguments.
            face_ids = [*(faces or ()), *(photos or ())]
            request = additions.person_request(name, person_id, new, wikidata, source)
            return from_archive.add_faces(
                location(model), location(results), request, face_ids, face_group, different_person
            )
        if face_group or not photos:
            raise OneShotError("give photos, or --results with --face or --group")
        if name is None and not (person_id or new or wikidata or source):
            requests = [request for path in photos for request in additions.many_people(location(path))]
        else:
            requests = [additions.one_person(photos, name, person_id, new, wikidata, source)]
        face = faces[-1] if faces else "dominant"
        return adding.add(location(model), requests, detector, face, different_person)

    answer(work, as_json, lambda summary: show_values(summary | {"look_alikes": len(summary["look_alikes"])}))


@app.command("list")
def list_people(
    model: ModelPath,
    containing: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="Only names and aliases that hold this.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show who is enrolled."""

    def work() -> Summary:
        from oneshot_dist.commands.people import editing
        from oneshot_dist.formats.model.version import Model

        return {"people": editing.list_people(Model.open(location(model)), containing)}

    def show(summary: Summary) -> None:
        for person in summary["people"]:
            person["aliases"] = "; ".join(person["aliases"]) or None
        show_rows(summary["people"], ["person_id", "photos", "wikidata", "name", "aliases"])

    answer(work, as_json, show)


@app.command("photos")
def list_photos(model: ModelPath, who: Who, as_json: AsJson = False) -> None:
    """Show the id and the source of each of a person's photos."""

    def work() -> Summary:
        from oneshot_dist.commands.people import removing
        from oneshot_dist.formats.model.version import Model

        return {"photos": removing.list_photos(Model.open(location(model)), who)}

    answer(work, as_json, lambda summary: show_rows(summary["photos"], ["photo_id", "origin", "source"]))


@app.command()
def remove(
    model: ModelPath,
    who: Who,
    photo: Annotated[str | None, typer.Option(metavar="ID", help="Only this one of their photos.")] = None,
    as_json: AsJson = False,
) -> None:
    """Take a photo or a person out of the gallery. Unlike an erase, a rollback undoes it."""

    def work() -> Summary:
        from oneshot_dist.commands.people import removing

        return removing.remove(location(model), who, photo)

    answer(work, as_json)


@app.command()
def alias(
    model: ModelPath,
    who: Who,
    aliases: Annotated[list[str], typer.Argument(metavar="ALIAS...")],
    remove: Annotated[bool, typer.Option("--remove", help="Take these aliases away.")] = False,
    as_json: AsJson = False,
) -> None:
    """Give a person other names that they go by."""

    def work() -> Summary:
        from oneshot_dist.commands.people import editing

        return editing.alias(location(model), who, aliases, remove)

    answer(work, as_json)


@app.command()
def rename(
    model: ModelPath,
    who: Who,
    name: Annotated[str, typer.Argument(metavar="NEW_NAME")],
    wikidata: Wikidata = None,
    as_json: AsJson = False,
) -> None:
    """Change a name. The id stays, and no photo is read again."""

    def work() -> Summary:
        from oneshot_dist.commands.people import editing

        return editing.rename(location(model), who, name, wikidata)

    answer(work, as_json)


@app.command()
def merge(
    model: ModelPath,
    who: Who,
    into: Annotated[str, typer.Argument(help="Keeps their id and name.")],
    as_json: AsJson = False,
) -> None:
    """Join two entries that are one person."""

    def work() -> Summary:
        from oneshot_dist.commands.people import editing

        return editing.merge(location(model), who, into)

    answer(work, as_json)


@app.command()
def erase(
    model: ModelPath,
    who: Who,
    results: Annotated[
        list[str] | None, typer.Option(help="Results that the model has no record of.")
    ] = None,
    shards: Annotated[list[str] | None, typer.Option(help="Shards that the model has no record of.")] = None,
    skip: Annotated[list[str] | None, typer.Option(help="Shards or results to leave alone.")] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove a person for good from every version, and from the shards and results used with them."""

    def work() -> Summary:
        from oneshot_dist.commands.people.erase.erasing import Erasure

        erasure = Erasure.plan(location(model), who, shards or (), results or (), skip or ())
        if not yes:
            show_values(erasure.preview())
            print("Erase all of this, for good? [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise OneShotError("nothing was erased; answer y, or add --yes")
        return erasure.carry_out()

    answer(work, as_json)
