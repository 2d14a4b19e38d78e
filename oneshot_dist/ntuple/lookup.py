"""The two n-tuple classifiers that quantise each tuple to an address, and look up its distance."""

from collections.abc import Callable

import torch
from torch import Tensor

from oneshot_dist.ntuple.rule import Rule


class Lookup:
    """A table of distances that holds a byte for each tuple, address and class.

    In the standard classifier it is 0 where a stored vector has that address and 1 elsewhere, so the least
    sum has the most bits set. In the compiled one it is the least distance from the middle of that address to
    a stored vector, scaled to a byte.
    """

    def __init__(self, stored: Tensor, rule: Rule, measure: Callable[[Tensor, Tensor], Tensor]) -> None:
        """`stored` is [classes, vectors, tuples, n] bytes, and `measure` the continuous rule."""
        classes, _, tuples, size = stored.shape
        self._levels = levels = rule.table_levels
        self._places = levels ** torch.arange(size, device=stored.device)
        self._table = stored.new_ones(tuples, levels**size, classes)
        if rule.kind == "standard":
            owners = torch.arange(classes, device=stored.device)[:, None, None]
            self._table[torch.arange(tuples, device=stored.device), self._addresses(stored), owners] = 0
            return
        digits = torch.arange(levels**size, device=stored.device)[:, None, None] // self._places % levels
        middles = ((2 * digits + 1) * 128 // levels).to(torch.uint8)
        scale = size if rule.metric == "manhattan" else size**0.5
        for tuple_index, values in enumerate(stored.split(1, dim=2)):
            self._table[tuple_index] = measure(middles, values).div_(scale).round_()

    def distances(self, queries: Tensor) -> Tensor:
        """Returns [queries, classes] distances, from [queries, tuples, n] bytes."""
        total = self._table.new_zeros(len(queries), self._table.shape[2], dtype=torch.int32)
        for entries, addresses in zip(self._table, self._addresses(queries).T, strict=True):
            total += entries.index_select(0, addresses)
        return total.float()

    def _addresses(self, values: Tensor) -> Tensor:
        return (values.int() * self._levels // 256 * self._places).sum(-1)
