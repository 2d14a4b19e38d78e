"""What each Ray Train worker does."""

import os
from typing import Any

import cv2
import ray.train.torch
import torch

from oneshot_dist.errors import OneShotError
from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.ntuple.classifier import draw_positions
from oneshot_dist.recognize.threshold import fit_threshold
from oneshot_dist.store.model import Backbone
from oneshot_dist.train import phase_two
from oneshot_dist.train.classes import mean_norms, store_classes
from oneshot_dist.train.context import Context
from oneshot_dist.train.features import embed_photos
from oneshot_dist.train.memory import require_room
from oneshot_dist.train.phase_one import learn_features
from oneshot_dist.train.plan import Outcome, Plan
from oneshot_dist.train.trials import gather_evidence


def train(plan: Plan, context: Context) -> Outcome:
    spec = plan.spec
    embedder = plan.imported or learn_features(plan, context)
    own, references = embed_photos(embedder, plan, context)
    if spec.phase_two.update_features:
        assert isinstance(embedder, Backbone)
        weights, embedder = phase_two.learn_classifier_and_features(own, embedder, plan, context)
        del own  # or two sets of features would be held at once
        own, references = embed_photos(embedder, plan, context)
        phase_two.imprint_held_out(weights, own, plan, context)
    else:
        weights = phase_two.learn_classifier(own, plan, context)
    positions = draw_positions(plan.dims, spec.ntuple.tuples, spec.ntuple.tuple_size, spec.seed)
    return Outcome(
        embedder=embedder,
        chunks=context.ranks.gather_lists(store_classes(own, weights, positions, plan, context)),
        references=context.ranks.gather_lists(references),
        tuple_positions=positions.tolist(),
        threshold=fit_threshold(gather_evidence(own, plan.roster, context), spec.threshold),
        weight_norms=mean_norms(weights, plan, context),
    )


def run_worker(work: Any, config: dict[str, Any]) -> Any:
    """Returns `work(plan, context)`."""
    ranks, device, plan = Ranks.current(), ray.train.torch.get_device(), ray.get(config["plan"])
    neighbours, on_gpu = ray.train.get_context().get_local_world_size(), device.type == "cuda"
    cores = max(1, len(os.sched_getaffinity(0)) // neighbours)
    if on_gpu:
        torch.cuda.set_device(device)
    torch.set_num_threads(min(cores, 4) if on_gpu else cores)
    cv2.setNumThreads(1)
    reading_cores = max(1, cores - 2) if on_gpu else 1 + cores // 16
    report = config["reports"].put_nowait if ranks.rank == 0 else lambda _: None
    context = Context(ranks, device, cores, reading_cores, report, neighbours)
    require_room(plan, context)
    try:
        return work(plan, context)
    except torch.OutOfMemoryError:
        raise OneShotError(
            f"out of GPU memory on {ranks.size} workers. Twice the accumulation needs half the memory for "
            "activations; more workers, or bf16_momentum, need less for the head"
        ) from None
