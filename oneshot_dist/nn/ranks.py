"""The collectives that a class-sharded head needs. With one rank each is free."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class Ranks:
    """This process's place in the default process group; `Ranks()` is a process on its own."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Ranks:
        return cls(dist.get_rank(), dist.get_world_size())

    def bounds(self, count: int) -> list[int]:
        """Where each rank's share of `count` items starts, and where the last one ends."""
        return [count * rank // self.size for rank in range(self.size + 1)]

    def share(self, count: int) -> range:
        return range(*self.bounds(count)[self.rank : self.rank + 2])

    def sum(self, tensor: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, rows: Tensor) -> Tensor:
        """Every rank's equally many rows, in rank order."""
        if self.size == 1:
            return rows
        gathered = rows.new_empty(self.size * len(rows), *rows.shape[1:])
        dist.all_gather(list(gathered.chunk(self.size)), rows.contiguous())
        return gathered

    def gather_shares(self, rows: Tensor, total: int) -> Tensor:
        """All `total` rows, given this rank's `share` of them."""
        if total % self.size == 0:
            return self.gather(rows)
        whole, own = rows.new_zeros(total, *rows.shape[1:]), self.share(total)
        whole[own.start : own.stop] = rows
        return self.sum(whole)

    def gather_uneven(self, rows: Tensor) -> Tensor:
        counts = self.gather(torch.tensor([len(rows)], device=rows.device)).tolist()
        padded = rows.new_zeros(max(1, *counts), *rows.shape[1:])
        padded[: len(rows)] = rows
        parts = self.gather(padded).chunk(self.size)
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    def gather_lists[T](self, items: list[T]) -> list[T]:
        """Every rank's items, in rank order."""
        if self.size == 1:
            return items
        gathered: list[list[T]] = [[] for _ in range(self.size)]
        dist.all_gather_object(gathered, items)
        return [item for some in gathered for item in some]

    def sum_and_split(self, rows: Tensor) -> Tensor:
        """This rank's rows of the sum over ranks: the adjoint of `gather_shares`."""
        if self.size == 1 or len(rows) % self.size:
            share = self.share(len(rows))
            return self.sum(rows)[share.start : share.stop]
        own = rows.new_empty(len(rows) // self.size, *rows.shape[1:])
        dist.reduce_scatter(own, list(rows.contiguous().chunk(self.size)))
        return own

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
