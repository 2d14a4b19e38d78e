"""Which model a folder of results belongs to.

Person ids, decisions and tombstones mean something only within one model's history, so no other model may
write the results. A copy of the model is another model, since what is erased from one stays in the other.
"""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.model.relocation import is_same_place, moved_along
from oneshot_dist.formats.records import Record
from oneshot_dist.formats.results.snapshot import Results

if TYPE_CHECKING:
    from oneshot_dist.formats.model.version import Model

_FILE = "owner.json"


class Owner(Record):
    """The record, kept in a results folder, of the model that the results belong to."""

    FORMAT = "oneshot-results-owner"

    history: str  # the model's `history_id`
    model: str  # where the model was when it last wrote the results
    results: str  # where the results were then
    erased: list[str]  # ids of the people who have been removed from the results

    @classmethod
    def read(cls, results_root: Location) -> Self | None:
        """Returns None for new results, and for those written before owners were recorded."""
        file = results_root / _FILE
        return cls.load(file) if file.is_file() else None


def record_owner(model: Model, results_root: Location, erased: Iterable[str]) -> None:
    """Records that the results are this model's, and that these ids have been removed from them."""
    previous = Owner.read(results_root)
    owner = Owner(
        history=model.history_id,
        model=model.root.url,
        results=results_root.url,
        erased=sorted({*erased, *(previous.erased if previous else ())}),
    )
    if owner != previous:
        (results_root / _FILE).write(owner.to_bytes())


def shares_history(model: Model, results: Results) -> bool:
    """Returns whether the results are new, or were made by a version of this model or of a copy of it."""
    if not results.manifest.namings:
        return True
    if owner := Owner.read(results.root):
        return owner.history == model.history_id
    trainings = {naming.training for naming in results.manifest.namings.values()}
    return any(version.manifest.id in trainings for version in model.versions(model.root))


def owning_copy(model: Model, results_root: Location) -> Location | None:
    """Returns another copy of the model, if there is one that these results belong to."""
    if not (owner := Owner.read(results_root)):
        return None
    recorded = Location(owner.model)
    if is_same_place(Location(owner.results), results_root):
        expected: Location | None = recorded
    else:
        # Results that were moved or copied belong to the model that went with them, if one did.
        expected = moved_along(recorded, Location(owner.results), results_root)
        if expected and is_same_place(expected, recorded):
            return None
    return expected if expected and other_copy_at(model, expected) else None


def other_copy_at(model: Model, place: Location) -> bool:
    """Returns whether the folder holds a copy of the model. An unreadable folder is taken to hold none."""
    try:
        return model.has_copy_at(place)
    except OSError, OneShotError:  # The model may have left a bucket that no longer exists.
        return False


def require_owner(model: Model, results: Results) -> None:
    """Refuses a model that the results do not belong to."""
    owner = Owner.read(results.root)
    if not shares_history(model, results):
        maker = f"another model, which was at {owner.model}" if owner else "another model"
        raise OneShotError(
            f"{results.root}: these results were made by {maker}. The people in {model.root} have other "
            "ids, so decisions and erasures would be lost. Use the first model (training into its folder "
            "keeps the ids), or give this one its own results"
        )
    if copy := owning_copy(model, results.root):
        raise copy_refusal(model, results.root, copy)
    revived = sorted(set(owner.erased) - set(model.manifest.erased)) if owner else []
    if revived and len(rows := model.rows_of(revived)):
        model.require_unerased()
        raise OneShotError(
            f"{results.root}: someone was erased from these results who is still in {model.root}, which may "
            f"be an old backup. Run `oneshot people erase {model.root} {model.person(rows[0])['person_id']}`"
        )


def copy_refusal(model: Model, results_root: Location, original: Location) -> OneShotError:
    return OneShotError(
        f"{results_root}: these results belong to {original}, and {model.root} is a separate copy of that "
        "model. Use the one they belong to, or give the copy its own results, such as a copy of these"
    )
