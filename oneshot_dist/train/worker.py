"""What each Ray Train worker does."""

from itertools import chain
from typing import Any

import cv2
import ray.train.torch
import torch
import torch.distributed as dist

from oneshot_dist.nn.ranks import Ranks
from oneshot_dist.ntuple.classifier import draw_positions
from oneshot_dist.recognize.embedder import Embedder
from oneshot_dist.recognize.threshold import fit_threshold
from oneshot_dist.runtime import Seat
from oneshot_dist.train.classes import mean_norms, store_classes
from oneshot_dist.train.context import Context
from oneshot_dist.train.features import embed_photos
from oneshot_dist.train.phase_one import learn_features
from oneshot_dist.train.phase_two import learn_classifier
from oneshot_dist.train.plan import Outcome, Plan
from oneshot_dist.train.trials import gather_evidence


def train(plan: Plan, context: Context) -> Outcome:
    spec = plan.spec
    stored = plan.embedder or learn_features(plan, context)
    embedder = Embedder(plan.root, stored, Seat(context.device.type, context.threads))
    own, references = embed_photos(plan, context, embedder)
    weights = learn_classifier(own, plan.roster, spec.phase_two, spec.seed, context)
    dims = weights.shape[1]
    positions = draw_positions(dims, spec.ntuple.tuples, spec.ntuple.tuple_size, spec.seed)
    chunks = store_classes(own, weights, positions, plan, context)
    return Outcome(
        embedder=stored,
        dims=dims,
        chunks=_from_all_ranks(chunks),
        references=_from_all_ranks(references),
        tuple_positions=positions.tolist(),
        threshold=fit_threshold(gather_evidence(own, plan.roster, context), spec.threshold),
        weight_norms=mean_norms(weights, plan, context),
    )


def run_worker(config: dict[str, Any]) -> Outcome:
    ranks, device, cores = Ranks.current(), ray.train.torch.get_device(), config["cores"]
    on_gpu = device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(device)
    torch.set_num_threads(1 if on_gpu else cores)
    cv2.setNumThreads(1)
    readers = max(1, cores - 2) if on_gpu else 1 + cores // 16
    report = config["reports"].put_nowait if ranks.rank == 0 else lambda _: None
    return train(ray.get(config["plan"]), Context(ranks, device, cores, readers, report))


def _from_all_ranks(items: list[Any]) -> list[Any]:
    gathered: list[Any] = [None] * dist.get_world_size()
    dist.all_gather_object(gathered, items)
    return list(chain.from_iterable(gathered))
