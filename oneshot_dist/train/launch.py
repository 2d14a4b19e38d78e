"""Runs a plan on Ray Train."""

import logging
import os
import tempfile
import threading
from collections.abc import Callable
from typing import Any

from oneshot_dist.errors import OneShotError
from oneshot_dist.runtime import cluster_resources, user_errors_unwrapped
from oneshot_dist.train.plan import Outcome, Plan, Report


def launch(plan: Plan, on_report: Callable[[Report], None]) -> Outcome:
    cpus, gpus = cluster_resources(plan.spec.device)
    workers = plan.spec.workers or gpus or 1
    if 0 < gpus < workers:
        raise OneShotError(
            f"{workers} workers need a GPU each, and Ray has {gpus}; ask for fewer, or set device=cpu"
        )

    import ray
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer
    from ray.util.queue import Queue

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    reports = Queue(actor_options={"num_cpus": 0})

    def listen() -> None:
        for report in iter(reports.get, None):
            on_report(report)

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    cores = max(1, min(cpus // workers, os.cpu_count() or 1))
    # Workers that reserved every core would starve Ray Data's readers, and the job would hang.
    reserved = int(100 * min(1, cpus / workers / 2)) / 100
    try:
        # Ray Train resumes a run whose folder it has seen, even a finished one.
        with tempfile.TemporaryDirectory() as scratch, user_errors_unwrapped():
            trainer = TorchTrainer(
                _run_worker,
                train_loop_config={"plan": ray.put(plan), "reports": reports, "cores": cores},
                scaling_config=ScalingConfig(
                    num_workers=workers,
                    use_gpu=bool(gpus),
                    resources_per_worker={"CPU": reserved, "GPU": min(gpus, 1)},
                ),
                run_config=RunConfig(name=plan.folder.replace("/", "-"), storage_path=scratch),
            )
            return trainer.fit().return_value
    finally:
        reports.put(None)
        listener.join()
        reports.shutdown()


def _run_worker(config: dict[str, Any]) -> Outcome:
    from oneshot_dist.train.worker import run_worker

    return run_worker(config)
