"""Decides which people in the shards become classes, and in what order."""

from dataclasses import dataclass

import numpy as np

from oneshot_dist.errors import OneShotError
from oneshot_dist.formats.shards.shard_set import STRANGER
from oneshot_dist.spec.train import TrainSpec

LEFT_OUT = -2


@dataclass(frozen=True)
class ClassLayout:
    """Numbers the classes in three consecutive groups.

    First come the base people that phase one trains on, then the base people who are held out of it, and then
    the low-shot people.
    """

    labels: np.ndarray  # each class's label in the shards
    photos: np.ndarray  # each class's number of photos
    label_count: int  # people in the shards, with or without a class
    trained: int  # classes that phase one trains on
    base: int  # base classes, trained or held out
    unseen: range  # the classes that the embedder never trains on

    @classmethod
    def from_photo_counts(cls, photos_by_label: np.ndarray, spec: TrainSpec) -> ClassLayout:
        base = np.flatnonzero(photos_by_label >= spec.base_photos)
        low_shot = np.flatnonzero((photos_by_label > 0) & (photos_by_label < spec.base_photos))
        if not len(base) + len(low_shot):
            raise OneShotError(
                f"{spec.shards}: holds only strangers or erased people, so there is nobody to learn"
            )
        if not spec.embedder and len(base) < 2:
            raise OneShotError(
                f"{spec.shards}: training a backbone needs at least 2 people with {spec.base_photos} photos "
                f"each, and there are {len(base)}. For a small gallery, add --embedder sface"
            )
        # A backbone scores the people it trained on too well for them to set the threshold.
        held = len(base) if spec.embedder else min(spec.threshold.hold_out, len(base) // 10)
        is_held = np.random.default_rng(spec.seed).permutation(len(base)) < held
        labels = np.concatenate([base[~is_held], base[is_held], low_shot])
        unseen = range(len(base) - held, len(base) if spec.phase_two.update_features else len(labels))
        return cls(labels, photos_by_label[labels], len(photos_by_label), unseen.start, len(base), unseen)

    @property
    def classes(self) -> int:
        return len(self.labels)

    def stored_features(self, vectors: int) -> np.ndarray:
        """Returns how many features each class stores: enough views of all its photos to reach `vectors`."""
        return self.photos * -(-vectors // self.photos.astype(np.int64))

    def rows_by_label(self, classes: np.ndarray, strangers: bool) -> np.ndarray:
        """Returns a table from a label in the shards to its class, or to LEFT_OUT if not among `classes`.

        The table has one extra entry at the end, which a stranger's label of -1 reads.
        """
        rows = np.full(self.label_count + 1, LEFT_OUT, np.int32)
        rows[self.labels[classes]] = classes
        rows[STRANGER] = STRANGER if strangers else LEFT_OUT
        return rows

    def repeats(self, oversample: int | None) -> np.ndarray:
        """Returns how often each class's photos are used in an epoch of phase two."""
        repeats = np.ones(self.classes, np.int64)
        if self.base:
            balanced = np.round(self.photos[: self.base].mean() / self.photos[self.base :])
            repeats[self.base :] = oversample or balanced
        return repeats
