"""A drawn data set in the one-shot paper's shape: base people, one-shot people, and strangers."""

import csv
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from oneshot_dist.tools.demo.faces import save_faces


@dataclass(frozen=True)
class Population:
    base: int
    base_photos: int
    one_shot: int
    strangers: int
    size: int

    def name(self, person: int) -> str:
        """Returns the person's name, which is empty for a stranger."""
        if person < self.base:
            return f"base {person}"
        return f"one-shot {person - self.base}" if person < self.base + self.one_shot else ""

    def save(self, folder: Path) -> None:
        """Writes train/, test/, and a CSV for each. One-shot people get three test photos, others one."""
        known = self.base + self.one_shot
        base, one_shot = range(self.base), range(self.base, known)
        strangers = range(known, known + self.strangers)
        splits = {
            "train": [*product(base, range(1, self.base_photos + 1)), *product(one_shot, [0])],
            "test": [*product(base, [0]), *product(one_shot, [1, 2, 3]), *product(strangers, [0])],
        }
        for split, photos in splits.items():
            rows = [
                (f"{split}/{file}", self.name(person))
                for file, person in save_faces(folder / split, photos, self.size)
            ]
            with (folder / f"{split}.csv").open("w", newline="") as stream:
                csv.writer(stream).writerows([("path", "person"), *rows])
