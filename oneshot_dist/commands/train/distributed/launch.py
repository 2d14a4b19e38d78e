"""Runs a plan on Ray Train, and starts the workers again if one is lost."""

import logging
import pkgutil
import secrets
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from oneshot_dist.commands.train.plan import Listener, Plan
from oneshot_dist.errors import OneShotError, WorkerLostError
from oneshot_dist.execution.cluster import (
    announce_wait,
    cluster_resources,
    ensure_ray,
    is_embedded,
    on_every_node,
    this_node,
    whole_or_fraction,
)
from oneshot_dist.execution.ray_compat import fit, local_torch_config, user_errors_unwrapped
from oneshot_dist.messages import notice
from oneshot_dist.spec.train import TrainSpec

_MOST_WORKERS_A_CORE = 8


def launch(plan: Plan, on_report: Listener, work: str = "oneshot_dist.commands.train.worker:train") -> Any:
    """Runs `work` on every worker, and returns its result on rank 0.

    `work` is given as "module:function", so that the driver need not import torch.
    """
    spec = plan.spec
    if is_embedded() and (spec.max_workers or spec.workers or 1) == 1:
        from oneshot_dist.commands.train.distributed.worker_setup import run_alone
        from oneshot_dist.recognize.embedder import local_device

        if local_device(spec.device) == "cpu":  # Ray Train takes longer to start than a small job runs.
            with user_errors_unwrapped():
                return run_alone(pkgutil.resolve_name(work), plan, on_report)
    ensure_ray()
    import ray
    from ray.train import RunConfig, TrainingFailedError
    from ray.train.torch import TorchTrainer

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    with _reports_to(on_report) as reports, tempfile.TemporaryDirectory() as scratch:
        config = {"plan": ray.put(plan), "reports": reports, "work": work}
        # Ray Train's own retries would also repeat a job that a bad shard or a NaN has stopped.
        restarts = plan.spec.checkpoint.restarts
        while True:
            fresh_run = RunConfig(name=f"oneshot-{secrets.token_hex(4)}", storage_path=scratch)
            trainer = TorchTrainer(
                _run_worker,
                train_loop_config=config,
                scaling_config=_scaling(plan.spec),
                run_config=fresh_run,
                torch_config=local_torch_config(scratch) if is_embedded() else None,
            )
            try:
                return fit(trainer)
            except (WorkerLostError, TrainingFailedError) as error:
                # A death can also show first as a broken collective on another rank.
                if not restarts:
                    raise
                restarts -= 1
                notice(f"Restarting from the last checkpoint after: {str(error).strip().splitlines()[-1]}")
                # This waits until any lost node is struck off, so that the new workers do not count on it.
                on_every_node(lambda: None)


def _scaling(spec: TrainSpec) -> Any:
    from ray.train import ScalingConfig

    cpus, gpus = cluster_resources(spec.device, spec.workers)
    least = spec.workers or (1 if spec.max_workers else gpus or 1)
    if least > (gpus or cpus * _MOST_WORKERS_A_CORE):
        has = f"{gpus} GPUs, and each needs one" if gpus else f"only {cpus} cores and no GPU"
        raise OneShotError(f"{least} workers can never start: Ray has {has}")
    cpus_a_worker = whole_or_fraction(cpus / least)
    announce_wait(*(("GPU", least) if gpus else ("CPU", least * cpus_a_worker)))
    # A resize goes back to the last checkpoint, so it is considered no more often than one is made.
    return ScalingConfig(
        num_workers=(least, spec.max_workers) if spec.max_workers else least,
        elastic_resize_monitor_interval_s=60 * spec.checkpoint.minutes,
        use_gpu=bool(gpus),
        resources_per_worker={"CPU": cpus_a_worker, "GPU": min(gpus, 1)},
    )


@contextmanager
def _reports_to(on_report: Listener) -> Iterator[Any]:
    from ray.util.queue import Queue

    # The queue is on this node, since it must outlive the loss of any other.
    reports = Queue(actor_options={"num_cpus": 0, "label_selector": this_node()})

    def listen() -> None:
        for report in iter(reports.get, None):
            on_report(report)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        yield reports
    finally:
        reports.put(None)
        listener.join()
        reports.shutdown()


def _run_worker(config: dict[str, Any]) -> Any:
    from oneshot_dist.commands.train.distributed.worker_setup import run_in_ray_train

    return run_in_ray_train(pkgutil.resolve_name(config["work"]), config)
