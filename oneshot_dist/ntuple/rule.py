"""Which n-tuple classifier to build, and how large it would be. No torch, so a driver can ask."""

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
        """From any object with these attributes."""
        return cls(*(getattr(settings, name) for name in cls._fields))

    @property
    def table_levels(self) -> int:
        return self.levels or _USUAL_LEVELS[self.kind]

    def bytes_a_class(self, tuples: int, size: int, vectors: int) -> int:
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
            "levels": max((each for each in range(2, levels) if fits(each, size)), default=0),
            "tuple_size": max((each for each in range(1, size) if fits(levels, each)), default=0),
            "tuples": room // (classes * levels**size),
        }
        remedies = [f"ntuple.{name}={value}" for name, value in smaller.items() if value]
        raise OneShotError(
            f"a {self.kind} table for {classes:,} people, {tuples} tuples and {levels}^{size} addresses "
            f"is larger than ntuple.table_gib={gib:g}. Any one of these would fit: "
            + ", ".join([*remedies, "ntuple.kind=continuous"])
        )
