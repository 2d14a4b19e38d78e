"""Describes which n-tuple classifier to build, and its size. It needs no torch, so a driver can use it."""

from typing import Any, NamedTuple

from oneshot_dist.errors import OneShotError

_USUAL_LEVELS = {"standard": 2, "compiled": 8}


class Rule(NamedTuple):
    kind: str = "continuous"  # or standard, or compiled
    metric: str = "manhattan"  # or euclidean
    levels: int | None = None  # of a lookup table's addresses
    best_first: bool = False

    @classmethod
    def of(cls, settings: Any) -> Rule:
        """Builds a rule from any object that has attributes with the names of its fields."""
        return cls(*(getattr(settings, name) for name in cls._fields))

    @property
    def table_levels(self) -> int:
        return self.levels or _USUAL_LEVELS[self.kind]

    def bytes_a_class(self, tuples: int, size: int, vectors: int) -> int:
        """Returns how many bytes the classifier stores for each class."""
        return tuples * (size * vectors if self.kind == "continuous" else self.table_levels**size)

    def require_room(self, classes: int, tuples: int, size: int, gib: float) -> None:
        """Refuses a lookup table of more than `gib`, and says what would fit."""

        def fits(levels: int, size: int) -> bool:
            return classes * tuples * levels**size <= room

        room = int(gib * 2**30)
        if self.kind == "continuous" or fits(self.table_levels, size):
            return
        levels = self.table_levels
        smaller = {
            "levels": max((fewer for fewer in range(2, levels) if fits(fewer, size)), default=0),
            "tuple_size": max((shorter for shorter in range(1, size) if fits(levels, shorter)), default=0),
            "tuples": room // (classes * levels**size),
        }
        remedies = [f"ntuple.{name}={value}" for name, value in smaller.items() if value]
        raise OneShotError(
            f"a {self.kind} table for {classes:,} people, {tuples} tuples and {levels}^{size} addresses "
            f"is larger than ntuple.table_gib={gib:g}. Any one of these would fit: "
            + ", ".join([*remedies, "ntuple.kind=continuous"])
        )
