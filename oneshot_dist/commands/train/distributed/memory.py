"""Refuses a job whose head and features cannot fit, before hours are spent on it."""

import math

import psutil
import torch

from oneshot_dist.commands.train.distributed.context import Context
from oneshot_dist.commands.train.plan import Plan
from oneshot_dist.errors import OneShotError

_GIB = 2**30


def require_room(plan: Plan, context: Context) -> None:
    """Activations are left out, so this is a floor."""
    host = psutil.virtual_memory().total // context.neighbours
    card = torch.cuda.mem_get_info()[1] if context.device.type == "cuda" else None
    check_room(plan, context.ranks.size, host, card)


def check_room(plan: Plan, workers: int, host_bytes: int, card_bytes: int | None) -> None:
    spec, people = plan.spec, plan.class_layout.classes
    small_momentum = spec.phase_two.bf16_momentum and (spec.phase_one.bf16_momentum or bool(spec.embedder))
    # Bytes a person: weights and momentum; and features, held twice while they are sorted.
    state = plan.dims * (6 if small_momentum else 8)
    features = 4 * plan.dims * plan.class_layout.stored_features(spec.ntuple.vectors).sum() / people
    if card_bytes is None:
        needs = [("memory", max(features, features / 2 + state), host_bytes)]
    else:
        needs = [("GPU memory", state + 2 * plan.dims, card_bytes), ("host memory", features, host_bytes)]
    for kind, each, room in needs:
        if each * people / workers > room:
            raise OneShotError(
                f"{people:,} people with {plan.dims} dimensions need {each * people / workers / _GIB:.1f} "
                f"GiB of {kind} on each of {workers} workers, which have {room / _GIB:.1f}. "
                f"At most {int(room * workers / each):,} people would fit, "
                f"or all of them on {math.ceil(each * people / room)} workers with that much each"
                + ("" if small_momentum else "; bf16_momentum in both phases saves about a fifth")
            )
