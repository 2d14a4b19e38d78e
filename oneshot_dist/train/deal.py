"""Deals positions of a stream to the workers, so that what is left is known at every step."""

from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Deal:
    """In each round every worker gets the next `hand` positions, which it reads as one task."""

    stretches: list[range]
    workers: int
    hand: int

    def hands(self, rank: int) -> list[list[range]]:
        shares = (self._share(start, size, rank) for start, size in self._rounds())
        return [self._positions(share) for share in shares if share]

    def left_after(self, taken: int) -> list[range]:
        """What nobody has used once every worker has taken this many samples."""
        for start, size in self._rounds():
            if taken < size // self.workers:
                unused = [self._share(start, size, rank)[taken:] for rank in range(self.workers)]
                unused.append(range(start + size, self._total))
                return [stretch for share in unused for stretch in self._positions(share)]
            taken -= size // self.workers
        return []

    @property
    def _total(self) -> int:
        return sum(map(len, self.stretches))

    def _rounds(self) -> Iterator[tuple[int, int]]:
        total, size = self._total, self.workers * self.hand
        return ((start, min(size, total - start)) for start in range(0, total, size))

    def _share(self, start: int, size: int, rank: int) -> range:
        return range(start + size * rank // self.workers, start + size * (rank + 1) // self.workers)

    def _positions(self, share: range) -> list[range]:
        """`share` counts along the stretches laid end to end."""
        found, before = [], 0
        for stretch in self.stretches:
            if part := stretch[max(0, share.start - before) : max(0, share.stop - before)]:
                found.append(part)
            before += len(stretch)
        return found
