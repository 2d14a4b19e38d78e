"""Deals positions of a stream to the workers, so that what is left is known at every step."""

from collections.abc import Iterator
from dataclasses import dataclass

_HAND_SAMPLES = 4096


@dataclass(frozen=True)
class SampleAssignment:
    """In each round every worker gets a hand: the next positions for some steps, read as one task."""

    stretches: list[range]
    batch_sizes: list[int]  # each worker's samples a step
    hand_samples: int = _HAND_SAMPLES

    def hands(self, rank: int) -> list[list[range]]:
        shares = (self._share(start, size, rank) for start, size in self._rounds())
        return [self._positions(share) for share in shares if share]

    def left_after(self, steps: int) -> list[range]:
        """What nobody has used after this many steps."""
        batch = sum(self.batch_sizes)
        for start, size in self._rounds():
            if steps * batch < size:
                unused = [
                    self._share(start, size, rank)[steps * own :] for rank, own in enumerate(self.batch_sizes)
                ]
                unused.append(range(start + size, self._total))
                return [stretch for share in unused for stretch in self._positions(share)]
            steps -= size // batch
        return []

    @property
    def _total(self) -> int:
        return sum(map(len, self.stretches))

    def _rounds(self) -> Iterator[tuple[int, int]]:
        total, size = self._total, sum(self.batch_sizes) * max(1, self.hand_samples // max(self.batch_sizes))
        return ((start, min(size, total - start)) for start in range(0, total, size))

    def _share(self, start: int, size: int, rank: int) -> range:
        ends = (sum(self.batch_sizes[:count]) for count in (rank, rank + 1))
        return range(*(start + size * end // sum(self.batch_sizes) for end in ends))

    def _positions(self, share: range) -> list[range]:
        """`share` counts along the stretches laid end to end."""
        found, before = [], 0
        for stretch in self.stretches:
            if part := stretch[max(0, share.start - before) : max(0, share.stop - before)]:
                found.append(part)
            before += len(stretch)
        return found
