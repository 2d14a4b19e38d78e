"""Refuses a job whose head and features cannot fit, before hours are spent on it."""

import math

import psutil
import torch

from oneshot_dist.commands.train.distributed.context import Context
from oneshot_dist.commands.train.plan import Plan
from oneshot_dist.errors import OneShotError

_GIB = 2**30


def require_room(plan: Plan, context: Context) -> None:
    """Checks the plan against this worker's memory. Activations are not counted, so the need is a floor."""
    host = psutil.virtual_memory().total // context.local_workers
    gpu = torch.cuda.mem_get_info()[1] if context.device.type == "cuda" else None
    check_room(plan, context.ranks.size, host, gpu)


def check_room(plan: Plan, workers: int, host_bytes: int, gpu_bytes: int | None) -> None:
    """Raises an error that says what would fit, if the plan needs more than these bytes on each worker."""
    spec, people = plan.spec, plan.class_layout.classes
    small_momentum = spec.phase_two.bf16_momentum and (spec.phase_one.bf16_momentum or bool(spec.embedder))
    # Both are bytes a person. The state is weights and momentum. Features are held twice while being sorted.
    state = plan.dims * (6 if small_momentum else 8)
    features = 4 * plan.dims * plan.class_layout.stored_features(spec.ntuple.vectors).sum() / people
    if gpu_bytes is None:
        needs = [("memory", max(features, features / 2 + state), host_bytes)]
    else:
        needs = [("GPU memory", state + 2 * plan.dims, gpu_bytes), ("host memory", features, host_bytes)]
    for kind, per_person, room in needs:
        if (need := per_person * people) / workers > room:
            raise OneShotError(
                f"{people:,} people with {plan.dims} dimensions need {need / workers / _GIB:.1f} "
                f"GiB of {kind} on each of {workers} workers, which have {room / _GIB:.1f}. "
                f"At most {int(room * workers / per_person):,} people would fit, "
                f"or all of them on {math.ceil(need / room)} workers with that much each"
                + ("" if small_momentum else "; bf16_momentum in both phases saves about a fifth")
            )
