"""The collectives that a class-sharded head needs. With one rank, none of them communicates."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    """This process's place in the default process group. `Ranks()` describes a process that runs alone."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Ranks:
        return cls(dist.get_rank(), dist.get_world_size())

    def bounds(self, count: int) -> list[int]:
        """Returns where each rank's share of `count` items starts, and where the last one ends."""
        return [count * rank // self.size for rank in range(self.size + 1)]

    def share(self, count: int) -> range:
        """Returns the indices of this rank's share of `count` items."""
        return range(*self.bounds(count)[self.rank : self.rank + 2])

    def sum(self, tensor: Tensor) -> Tensor:
        """Sums the tensor over all ranks in place, and returns it."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, rows: Tensor) -> Tensor:
        """Returns every rank's rows, in rank order. All ranks must give equally many."""
        if self.size == 1:
            return rows
        gathered = rows.new_empty(self.size * len(rows), *rows.shape[1:])
        dist.all_gather(list(gathered.chunk(self.size)), rows.contiguous())
        return gathered

    def gather_shares(self, rows: Tensor, total: int) -> Tensor:
        """Returns all `total` rows, given this rank's `share` of them."""
        if total % self.size == 0:
            return self.gather(rows)
        whole, share = rows.new_zeros(total, *rows.shape[1:]), self.share(total)
        whole[share.start : share.stop] = rows
        return self.sum(whole)

    def gather_uneven(self, rows: Tensor) -> Tensor:
        """Returns every rank's rows, in rank order. Ranks may give different numbers of them."""
        counts = self.gather(torch.tensor([len(rows)], device=rows.device)).tolist()
        padded = rows.new_zeros(max(1, *counts), *rows.shape[1:])
        padded[: len(rows)] = rows
        parts = self.gather(padded).chunk(self.size)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    def gather_lists[T](self, items: list[T]) -> list[T]:
        """Returns every rank's items, in rank order."""
        if self.size == 1:
            return items
        gathered: list[list[T]] = [[] for _ in range(self.size)]
        dist.all_gather_object(gathered, items)
        return [item for rank_items in gathered for item in rank_items]

    def sum_and_split(self, rows: Tensor) -> Tensor:
        """Returns this rank's share of the rows' sum over ranks. It is the adjoint of `gather_shares`."""
        if self.size == 1 or len(rows) % self.size:
            share = self.share(len(rows))
            return self.sum(rows)[share.start : share.stop]
        summed = rows.new_empty(len(rows) // self.size, *rows.shape[1:])
        dist.reduce_scatter(summed, list(rows.contiguous().chunk(self.size)))
        return summed

    def send_to(self, owners: Tensor, *columns: Tensor) -> list[Tensor]:
        """Sends row i of each column to rank `owners[i]`, and returns the rows sent here."""
        if self.size == 1:
            return list(columns)
        order = owners.argsort()
        sending = owners.bincount(minlength=self.size)
        receiving = torch.empty_like(sending)
        dist.all_to_all_single(receiving, sending)
        received = [column.new_empty(int(receiving.sum()), *column.shape[1:]) for column in columns]
        for column, into in zip(columns, received, strict=True):
            dist.all_to_all_single(into, column[order], receiving.tolist(), sending.tolist())
        return received
