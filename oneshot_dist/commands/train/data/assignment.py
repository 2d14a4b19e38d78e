"""Assigns the positions of a stream to the workers, so that what is unread is known at every step."""

from collections.abc import Iterator
from dataclasses import dataclass

_BLOCK_SAMPLES = 4096


@dataclass(frozen=True)
class SampleAssignment:
    """Divides some ranges of a stream among the workers, in rounds.

    In each round every worker gets a block, which holds its samples for several steps and is read as one
    task. A block is a list of sample ranges.
    """

    sample_ranges: list[range]
    batch_sizes: list[int]  # each worker's samples a step
    block_samples: int = _BLOCK_SAMPLES  # the most in a block, unless one batch is larger

    def blocks(self, rank: int) -> list[list[range]]:
        """Returns this worker's blocks in the order in which it reads them."""
        shares = (self._share(start, size, rank) for start, size in self._rounds())
        return [self._positions(share) for share in shares if share]

    def unread_after(self, steps: int) -> list[range]:
        """Returns the sample ranges that no worker has used after this many steps."""
        batch = sum(self.batch_sizes)
        for start, size in self._rounds():
            if steps * batch < size:
                unused = [
                    self._share(start, size, rank)[steps * batch_size :]
                    for rank, batch_size in enumerate(self.batch_sizes)
                ]
                unused.append(range(start + size, self._total))
                return [sample_range for share in unused for sample_range in self._positions(share)]
            steps -= size // batch
        return []

    @property
    def _total(self) -> int:
        return sum(map(len, self.sample_ranges))

    def _rounds(self) -> Iterator[tuple[int, int]]:
        """Yields the start and size of each round, counted along the sample ranges laid end to end."""
        total, size = self._total, sum(self.batch_sizes) * max(1, self.block_samples // max(self.batch_sizes))
        return ((start, min(size, total - start)) for start in range(0, total, size))

    def _share(self, start: int, size: int, rank: int) -> range:
        """Returns this worker's part of a round, which is in proportion to its batch size."""
        ends = (sum(self.batch_sizes[:count]) for count in (rank, rank + 1))
        return range(*(start + size * end // sum(self.batch_sizes) for end in ends))

    def _positions(self, share: range) -> list[range]:
        """Converts `share`, which counts along the sample ranges laid end to end, to stream positions."""
        found, before = [], 0
        for sample_range in self.sample_ranges:
            if part := sample_range[max(0, share.start - before) : max(0, share.stop - before)]:
                found.append(part)
            before += len(sample_range)
        return found
