"""The Ray that a job runs on, whether embedded or a cluster's, and the CPUs and GPUs that it has."""

import logging
import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.devices import choose_device
from oneshot_dist.execution.ray_compat import JOB_VARIABLE, start_embedded_ray
from oneshot_dist.messages import notice

_GROWTH_MINUTES = 20
_NODE_TRIES, _NODE_SECONDS = 20, 15
_started_here = False


def is_embedded() -> bool:
    """Returns whether work stays on this machine, rather than going to a cluster."""
    return _started_here or not (_has_ray() or JOB_VARIABLE in os.environ)


def _has_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def ensure_ray() -> None:
    """Joins the cluster that runs this job, or else starts an embedded Ray."""
    global _started_here
    if _has_ray():
        return
    if JOB_VARIABLE in os.environ:
        import ray

        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    else:
        _started_here = True
        start_embedded_ray()


class Resources(NamedTuple):
    cpus: int
    gpus: int


def cluster_resources(device: str, gpus_wanted: int | None = None) -> Resources:
    """Returns what a job with this `device` setting may use. A cluster is given time to grow."""
    ensure_ray()
    needed = (gpus_wanted or 1) if device == "cuda" else 0
    if not is_embedded() and (present_resources().gpus < needed or not present_resources().cpus):
        _wait_for([{"GPU": 1}] * needed or [{"CPU": 1}])
    cpus, gpus = present_resources()
    return Resources(cpus, gpus if choose_device(device, gpus > 0, "Ray") == "cuda" else 0)


def present_resources() -> Resources:
    import ray

    total = ray.cluster_resources()
    return Resources(int(total.get("CPU", 0)), int(total.get("GPU", 0)))


def announce_wait(kind: str, needed: float) -> None:
    """Says so if other jobs hold the CPUs or GPUs that this one needs, since Ray would wait in silence."""
    import ray

    free, total = ray.available_resources().get(kind, 0), ray.cluster_resources().get(kind, 0)
    if free < needed:
        notice(f"Waiting for {needed:g} of the cluster's {total:g} {kind}s; other jobs leave {free:g} free.")


def _wait_for(bundles: list[dict[str, int]]) -> None:
    """Waits for these resources to be free. Asking for them is what makes an autoscaler add nodes."""
    import ray

    what = f"{len(bundles)} free {next(iter(bundles[0]))}s"
    notice(f"Waiting up to {_GROWTH_MINUTES} minutes for the cluster to have {what}.")
    group = ray.util.placement_group(bundles)
    is_there = group.wait(60 * _GROWTH_MINUTES)
    ray.util.remove_placement_group(group)
    if not is_there:
        raise OneShotError(f"the cluster did not come to have {what}; does it autoscale that far?")


def on_every_node[T](function: Callable[[], T]) -> list[tuple[str, T]]:
    """Returns each node's host name, and what the function returns there.

    Ray lists a lost node as alive for a while, so this waits until each has answered or is struck off.
    """
    ensure_ray()
    import ray

    task = ray.remote(num_cpus=0)(lambda: function())
    for _ in range(_NODE_TRIES):
        nodes = [node for node in ray.nodes() if node["Alive"]]
        answers = [task.options(label_selector={"ray.io/node-id": node["NodeID"]}).remote() for node in nodes]
        _, silent = ray.wait(answers, num_returns=len(answers), timeout=_NODE_SECONDS)
        if not silent:
            with suppress(ray.exceptions.WorkerCrashedError, ray.exceptions.TaskUnschedulableError):
                hosts = [node["NodeManagerHostname"] for node in nodes]
                return list(zip(hosts, ray.get(answers), strict=True))
        for answer in silent:
            ray.cancel(answer)
    raise OneShotError("some of the cluster's nodes do not answer")


def local_cores() -> int:
    return len(os.sched_getaffinity(0))


def this_node() -> dict[str, str]:
    """Returns a `label_selector` for the caller's own machine."""
    import ray

    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def whole_or_fraction(share: float) -> float:
    """Rounds a share of a device down so that several fill it evenly; Ray never splits one over two."""
    return 100 // math.ceil(1 / share) / 100 if share else 0
