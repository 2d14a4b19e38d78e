"""The features of some classes' photos."""

from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.formats.model.classes import CHUNK_ROWS


class ClassFeatures(NamedTuple):
    """On the CPU, of unit length and in half precision."""

    share: range  # the classes
    # Class after class: its photos, then views of them if the n-tuple classifier needs more.
    features: Tensor
    lengths: Tensor  # what each feature's length was
    starts: Tensor
    photos: Tensor
    averaged: Tensor  # how many of each class's features make its mean
    strangers: Tensor  # features of photos of nobody

    def centres(self, rows: slice | Tensor) -> Tensor:
        """The direction of each class's mean."""
        owners, numbers = _numbered(self.averaged[rows])
        places = self.starts[rows][owners] + numbers
        sums = torch.zeros(len(self.averaged[rows]), self.features.shape[1])
        for some_owners, some_places in zip(owners.split(CHUNK_ROWS), places.split(CHUNK_ROWS), strict=True):
            sums.index_add_(0, some_owners, self.features[some_places].float())
        return torch.nn.functional.normalize(sums)

    def spread(self, rows: slice | Tensor, count: int) -> Tensor:
        """[classes, count, dims]: photos spaced evenly over each class's, or all of them and then views."""
        offsets = torch.arange(count) * self.photos[rows, None].clamp(min=count) // count
        return self.features[self.starts[rows, None] + offsets]

    def some_photos(self, rows: slice | Tensor, most: int) -> tuple[Tensor, Tensor]:
        """Up to `most` photos of each class, evenly spaced and class after class; and how many each has."""
        counts = self.photos[rows].clamp(max=most)
        owners, numbers = _numbered(counts)
        offsets = numbers * self.photos[rows][owners] // counts[owners]
        return self.features[self.starts[rows][owners] + offsets], counts

    def chunks(self) -> list[slice]:
        count = len(self.share)
        return [slice(start, min(start + CHUNK_ROWS, count)) for start in range(0, count, CHUNK_ROWS)]

    def held(self, classes: Tensor) -> Tensor:
        """The rows here of those among `classes` that are here."""
        return classes[(classes >= self.share.start) & (classes < self.share.stop)] - self.share.start


def _numbered(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For each of `counts.sum()` items, whose it is and which of theirs."""
    owners = torch.repeat_interleave(counts)
    return owners, torch.arange(len(owners)) - (counts.cumsum(0) - counts)[owners]
