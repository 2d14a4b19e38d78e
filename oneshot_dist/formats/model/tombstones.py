"""Records who was erased from a model. Tombstones lie outside its versions, so no rollback undoes them."""

import secrets
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from oneshot_dist.errors import OneShotError
from oneshot_dist.files.storage import Location, map_threaded
from oneshot_dist.formats.records import Record, sha256


class Tombstone(Record):
    """The record of one erased person. It holds salted hashes in place of their names."""

    FORMAT = "oneshot-tombstone"

    ids: list[str]  # the person's, and those of any merged into them
    salt: str
    hashes: list[str]  # hashes of their names, except any name that someone else has too
    caseless_hashes: list[str] = []  # the same for the names in caseless form
    also: list[str]  # shards and results that the erase was told of
    unreached: list[str] = []  # shards and results that the erase could not reach
    left_alone: list[str] = []  # those that it was told to skip, or that are another model's
    model: str | None = None  # where the model was when the erase last ran
    begun: float = 0  # when the erase last began
    finished: bool = False

    def save(self, root: Location) -> None:
        (root / f"tombstones/{self.ids[0]}.json").write(self.to_bytes())


@dataclass(frozen=True)
class Tombstones:
    root: Location
    all: list[Tombstone]

    @classmethod
    def read(cls, root: Location) -> Tombstones:
        files = sorted(file.url for file in (root / "tombstones").files() if file.url.endswith(".json"))
        return cls(root, map_threaded(Tombstone.load, map(Location, files)))

    @property
    def ids(self) -> set[str]:
        return {person_id for tombstone in self.all for person_id in tombstone.ids}

    def new(self, ids: list[str], names: set[str], labels_of_others: list[str]) -> Tombstone:
        """Makes a tombstone that matches the names in any letter case, but matches nobody else's label."""
        # Tombstones share a salt, so that a name is hashed once however many there are.
        salt = self.all[0].salt if self.all else secrets.token_hex(16)
        exact = names.difference(labels_of_others)
        caseless = set(map(caseless_name, names)).difference(map(caseless_name, labels_of_others))
        return Tombstone(
            ids=ids,
            salt=salt,
            hashes=sorted(_hashed(name, salt) for name in exact),
            caseless_hashes=sorted(_hashed(name, salt) for name in caseless),
            also=[],
        )

    def of_names(self, names: Iterable[str | None]) -> list[Tombstone | None]:
        """Returns the tombstone that matches each name, or None."""
        exact = {digest: tombstone for tombstone in self.all for digest in tombstone.hashes}
        caseless = {digest: tombstone for tombstone in self.all for digest in tombstone.caseless_hashes}
        salts = {tombstone.salt for tombstone in self.all}

        def match(name: str) -> Tombstone | None:
            for salt in salts:
                found = exact.get(_hashed(name, salt)) or caseless.get(_hashed(caseless_name(name), salt))
                if found:
                    return found
            return None

        return [match(name) if name else None for name in names]

    def require_finished(self) -> None:
        """Refuses to go on while any erase is unfinished."""
        if unfinished := next((tombstone for tombstone in self.all if not tombstone.finished), None):
            raise OneShotError(
                f"{self.root}: an erase has not finished. If it is not running, complete it with "
                f"`oneshot people erase {self.root} {unfinished.ids[0]}`"
            )


def caseless_name(name: str) -> str:
    """Returns a form in which names that differ only in letter case are equal, by Unicode's rules."""
    return unicodedata.normalize("NFD", unicodedata.normalize("NFD", name).casefold())


def _hashed(name: str, salt: str) -> str:
    return sha256(f"{salt} {name}".encode())
