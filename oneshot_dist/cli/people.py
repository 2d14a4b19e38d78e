"""The `oneshot people` commands, which change who is enrolled in a model."""

import sys
from typing import Annotated

import typer

from oneshot_dist.cli.arguments import AsJson, Detector, ModelPath, group, location
from oneshot_dist.cli.output import Summary, answer, show_rows, show_values
from oneshot_dist.errors import OneShotError

app = group("Add, list, rename, merge and erase a model's people.")

Who = Annotated[str, typer.Argument(metavar="NAME|ID")]
Wikidata = Annotated[str | None, typer.Option(help="Their Wikidata id, such as Q42.")]


@app.command()
def add(
    model: ModelPath,
    photos: Annotated[
        list[str], typer.Argument(help="Photos; or, with no name, a folder or CSV as for ingest.")
    ],
    name: Annotated[str | None, typer.Option(help="Of someone new, or already enrolled.")] = None,
    person_id: Annotated[str | None, typer.Option("--id", help="Of someone already enrolled.")] = None,
    new: Annotated[bool, typer.Option("--new", help="Not the enrolled person of the same name.")] = False,
    wikidata: Wikidata = None,
    source: Annotated[str | None, typer.Option(help="A note of where the photos are from.")] = None,
    detector: Detector = None,
    face: Annotated[
        str, typer.Option(help="The labelled face: dominant, central, or its number from the left.")
    ] = "dominant",
    different_person: Annotated[
        bool, typer.Option("--different-person", help="They are not the person whom they look like.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Enrol people from one photo or more, with no training."""

    def work() -> Summary:
        from oneshot_dist.commands.people.add import adding, additions

        if name is None and not (person_id or new or wikidata or source):
            requests = [request for path in photos for request in additions.many_people(location(path))]
        else:
            requests = [additions.one_person(photos, name, person_id, new, wikidata, source)]
        return adding.add(location(model), requests, detector, face, different_person)

    answer(work, as_json, lambda summary: show_values(summary | {"look_alikes": len(summary["look_alikes"])}))


@app.command("list")
def list_people(
    model: ModelPath,
    containing: Annotated[
        str | None, typer.Argument(metavar="[TEXT]", help="Only names that hold this.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show who is enrolled."""

    def work() -> Summary:
        from oneshot_dist.commands.people import editing

        return {"people": editing.list_people(location(model), containing).to_pylist()}

    answer(
        work,
        as_json,
        lambda summary: show_rows(summary["people"], ["person_id", "photos", "wikidata", "name"]),
    )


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
