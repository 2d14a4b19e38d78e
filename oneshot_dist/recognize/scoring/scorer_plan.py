"""Spreads a model over as many scoring workers as its size needs. The driver runs this without torch."""

import math
from typing import Any, NamedTuple

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.cluster import cluster_resources
from oneshot_dist.execution.workers import Stage
from oneshot_dist.formats.model.version import Model
from oneshot_dist.ntuple.rule import Rule

_SCORER = "oneshot_dist.recognize.scoring.scorer_stage:Scorer"
_USABLE = 0.6  # of a worker's memory; the rest is for the embedder, photos and scores
_SURELY_FITS = 1 << 29


class ScorerPlan(NamedTuple):
    """Says how a model's classes are split among scoring workers, and what those must compute."""

    model: Model
    shares: int = 1
    every_classifier: bool = False
    keeps_features: bool = False

    def spread(self, shares: int | None, device: str) -> ScorerPlan:
        """Returns the plan split over `shares` workers, or by default over as many as it needs."""
        return self._replace(shares=min(shares or _scorers_needed(self, device), self.model.classes))

    @property
    def is_small(self) -> bool:
        return self.size < _SURELY_FITS

    @property
    def size(self) -> int:
        """Returns the bytes of memory that all the shares take together."""
        model, dims, scoring = self.model, self.model.manifest.dims, self.model.manifest.scoring
        tuples = scoring.ntuple
        size = model.classes * (
            6 * dims + Rule.of(tuples).bytes_a_class(tuples.tuples, tuples.tuple_size, tuples.vectors)
        )
        if self.every_classifier or scoring.classifier.kind in ("knn", "hybrid"):
            photos = model.people(["photos"])["photos"].to_numpy()
            size += dims * int(photos.clip(max=scoring.classifier.neighbours).sum())
        return size

    def stages(self, first: str, *arguments: Any) -> list[Stage]:
        """Returns a stage for each share of the classes.

        `first` names the stage that embeds faces and holds the first `Scorer`. It is built from the
        worker's resources, this plan and `arguments`.
        """
        later = (Stage(_SCORER, (self, number)) for number in range(1, self.shares))
        return [Stage(first, (self, *arguments)), *later]


def _scorers_needed(plan: ScorerPlan, device: str) -> int:
    if plan.is_small:
        return 1
    model, size = plan.model, plan.size
    cpus, gpus = cluster_resources(device)
    import ray

    if gpus:
        room = ray.get(ray.remote(num_gpus=1)(_gpu_bytes).remote())
    else:
        room = ray.cluster_resources()["memory"] / cpus
    scorers = math.ceil(size / (_USABLE * room))
    if scorers > (gpus or cpus):
        raise OneShotError(
            f"{model.root}: its people take {size / 2**30:.1f} GiB, which needs {scorers} "
            f"{'GPUs' if gpus else 'cores'} with {room / 2**30:.1f} GiB each, and Ray has {gpus or cpus}"
        )
    return scorers


def _gpu_bytes() -> int:
    import torch

    return torch.cuda.mem_get_info()[1]
