"""Holds the features of the photos of a range of classes."""

from typing import NamedTuple

import torch
from torch import Tensor

from oneshot_dist.formats.model.classes import CHUNK_ROWS


class ClassFeatures(NamedTuple):
    """The features are on the CPU, of unit length and in half precision."""

    share: range  # the classes
    # Grouped by class: first its photos, then views of them if the n-tuple classifier needs more.
    features: Tensor
    lengths: Tensor  # what each feature's length was
    starts: Tensor  # where each class begins in `features`
    photos: Tensor  # how many photos each class has
    averaged: Tensor  # how many of each class's features make its mean
    strangers: Tensor  # features of photos that have no label

    def centres(self, rows: slice | Tensor) -> Tensor:
        """Returns the direction of the mean feature of each class in `rows`."""
        owners, numbers = _numbered(self.averaged[rows])
        places = self.starts[rows][owners] + numbers
        sums = torch.zeros(len(self.averaged[rows]), self.features.shape[1])
        for batch_owners, batch_places in zip(
            owners.split(CHUNK_ROWS), places.split(CHUNK_ROWS), strict=True
        ):
            sums.index_add_(0, batch_owners, self.features[batch_places].float())
        return torch.nn.functional.normalize(sums)

    def spread(self, rows: slice | Tensor, count: int) -> Tensor:
        """Returns [classes, count, dims] features, evenly spaced over each class's photos.

        A class with too few photos gives all of them, and then views.
        """
        offsets = torch.arange(count) * self.photos[rows, None].clamp(min=count) // count
        return self.features[self.starts[rows, None] + offsets]

    def some_photos(self, rows: slice | Tensor, most: int) -> tuple[Tensor, Tensor]:
        """Returns up to `most` evenly spaced photos of each class, grouped by class, and their counts."""
        counts = self.photos[rows].clamp(max=most)
        owners, numbers = _numbered(counts)
        offsets = numbers * self.photos[rows][owners] // counts[owners]
        return self.features[self.starts[rows][owners] + offsets], counts

    def chunks(self) -> list[slice]:
        """Returns the rows in slices of the size of a model's chunk."""
        count = len(self.share)
        return [slice(start, min(start + CHUNK_ROWS, count)) for start in range(0, count, CHUNK_ROWS)]

    def held(self, classes: Tensor) -> Tensor:
        """Returns the local row numbers of those `classes` that are in this share."""
        return classes[(classes >= self.share.start) & (classes < self.share.stop)] - self.share.start


def _numbered(counts: Tensor) -> tuple[Tensor, Tensor]:
    """Returns, for `counts.sum()` grouped items, every item's group and its position in that group."""
    owners = torch.repeat_interleave(counts)
    return owners, torch.arange(len(owners)) - (counts.cumsum(0) - counts)[owners]
