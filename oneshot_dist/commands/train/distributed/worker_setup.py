"""Builds a training worker's `Context`, either under Ray Train or alone in the driver's process."""

from collections.abc import Callable
from typing import Any

import cv2
import torch
import torch.distributed as dist

from oneshot_dist.commands.train.distributed.context import Context
from oneshot_dist.commands.train.distributed.memory import require_room
from oneshot_dist.commands.train.plan import Listener, Plan
from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.cluster import local_cores
from oneshot_dist.execution.ray_compat import keep_ray_local
from oneshot_dist.nn.ranks import Ranks

Work = Callable[[Plan, Context], Any]


def run_in_ray_train(work: Work, config: dict[str, Any]) -> Any:
    """Runs `work` as one of Ray Train's workers. Only rank 0 sends reports to the driver."""
    import ray.train.torch

    ranks, device = Ranks.current(), ray.train.torch.get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    report = config["reports"].put_nowait if ranks.rank == 0 else lambda _: None
    local_workers = ray.train.get_context().get_local_world_size()
    return _run(work, ray.get(config["plan"]), ranks, device, report, local_workers)


def run_alone(work: Work, plan: Plan, report: Listener) -> Any:
    """Runs `work` on the CPU in this process, as the only worker."""
    keep_ray_local()  # This also keeps Gloo on the loopback interface.
    if not dist.is_initialized():  # DeepSpeed needs a group, and keeps it for the life of the process.
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    return _run(work, plan, Ranks(), torch.device("cpu"), report, 1)


def _run(
    work: Work, plan: Plan, ranks: Ranks, device: torch.device, report: Listener, local_workers: int
) -> Any:
    cores, on_gpu = max(1, local_cores() // local_workers), device.type == "cuda"
    torch.set_num_threads(min(cores, 4) if on_gpu else cores)
    cv2.setNumThreads(1)
    reading_cores = max(1, cores - 2) if on_gpu else 1 + cores // 16
    context = Context(ranks, device, cores, reading_cores, report, local_workers)
    require_room(plan, context)
    try:
        return work(plan, context)
    except torch.OutOfMemoryError:
        raise OneShotError(
            f"out of GPU memory on {ranks.size} workers. Twice the accumulation needs half the memory for "
            "activations; more workers, or bf16_momentum, need less for the head"
        ) from None
