"""Starts an embedded Ray that stays on this machine, and hands out its CPUs and GPUs."""

import atexit
import logging
import math
import os
import secrets
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from oneshot_dist.errors import OneShotError, WorkerLostError
from oneshot_dist.messages import notice

# Ray reads these when it is imported.
_STAY_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # "disabled" is itself reported
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it finds its address through a public DNS server
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_AUTH_MODE": "token",
}
_IN_A_RAY_JOB = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_GROWTH_MINUTES = 20
_NODE_TRIES, _NODE_SECONDS = 20, 15
_started_here = False


def keep_ray_local() -> None:
    """Call before the first `import ray` of a process that will start Ray."""
    os.environ.update(_STAY_LOCAL)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


def is_embedded() -> bool:
    """Whether work stays on this machine, rather than going to a cluster that this process has joined."""
    return _started_here or not (_has_ray() or _IN_A_RAY_JOB in os.environ)


def _has_ray() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def ensure_ray() -> None:
    """Join the cluster that runs this job, or else start an embedded Ray, which stops with the process."""
    global _started_here
    if _has_ray():
        return
    if _IN_A_RAY_JOB in os.environ:
        import ray

        ray.init(logging_level=logging.ERROR, log_to_driver=False)
        return
    keep_ray_local()
    import ray

    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported before keep_ray_local(); call that, or ray.init(), first")
    home = os.path.expanduser("~")
    # Its handler would exit halfway through starting, and leave its agents behind.
    ray._private.utils.set_sigterm_handler = lambda sigterm_handler: None
    with signals_deferred(), launcher_home() as scratch:
        ray.init(
            address="local",
            _temp_dir=None if "RAY_TMPDIR" in os.environ else scratch,  # Ray never deletes its logs
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": {"HOME": home}},
        )
        _started_here = True
        # Ray's own hook, again, so that it runs before the folder above is removed.
        atexit.register(ray.shutdown, _exiting_interpreter=True)


@contextmanager
def signals_deferred() -> Iterator[None]:
    """For starting processes, which an interrupt would leave half started."""
    arrived: list[int] = []
    stops = signal.SIGINT, signal.SIGTERM, signal.SIGALRM  # the last is a stop that was put off
    numbers = stops * (threading.current_thread() is threading.main_thread())
    handlers = {each: signal.signal(each, lambda number, _: arrived.append(number)) for each in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if arrived:
            signal.raise_signal(arrived[0])


@contextmanager
def launcher_home() -> Iterator[str]:
    """Start Ray inside this: its head probes cloud metadata addresses unless HOME has a launcher config."""
    # Not in TMPDIR, which may be too long a path for Ray's sockets.
    real_home, home = os.path.expanduser("~"), tempfile.mkdtemp(prefix="oneshot-ray-", dir="/tmp")
    atexit.register(shutil.rmtree, home, ignore_errors=True)  # the head reads it well after it starts
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = home
    try:
        yield home
    finally:
        os.environ["HOME"] = real_home


class Resources(NamedTuple):
    cpus: int
    gpus: int


def cluster_resources(device: str, gpus_wanted: int | None = None) -> Resources:
    """What a job may use, given its `device` setting of auto, cpu or cuda. A cluster gets time to grow."""
    ensure_ray()
    import ray

    def present() -> Resources:
        total = ray.cluster_resources()
        return Resources(int(total.get("CPU", 0)), 0 if device == "cpu" else int(total.get("GPU", 0)))

    needed = (gpus_wanted or 1) if device == "cuda" else 0
    if not is_embedded() and (present().gpus < needed or not present().cpus):
        _wait_for([{"GPU": 1}] * needed or [{"CPU": 1}])
    if device == "cuda" and not present().gpus:
        raise OneShotError("device is cuda, but Ray sees no GPU")
    return present()


def _wait_for(bundles: list[dict[str, int]]) -> None:
    """Asking for them is what makes an autoscaler add nodes."""
    import ray

    what = f"{len(bundles)} free {next(iter(bundles[0]))}s"
    notice(f"Waiting up to {_GROWTH_MINUTES} minutes for the cluster to have {what}.")
    group = ray.util.placement_group(bundles)
    is_there = group.wait(60 * _GROWTH_MINUTES)
    ray.util.remove_placement_group(group)
    if not is_there:
        raise OneShotError(f"the cluster did not come to have {what}; does it autoscale that far?")


def on_every_node[T](function: Callable[[], T]) -> list[tuple[str, T]]:
    """Each node's host name, and what the function returns there.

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
                return list(
                    zip((node["NodeManagerHostname"] for node in nodes), ray.get(answers), strict=True)
                )
        for answer in silent:
            ray.cancel(answer)
    raise OneShotError("some of the cluster's nodes do not answer")


def local_cores() -> int:
    return len(os.sched_getaffinity(0))


def this_node() -> dict[str, str]:
    """A `label_selector` for the caller's own machine."""
    import ray

    return {"ray.io/node-id": ray.get_runtime_context().get_node_id()}


def whole_or_fraction(share: float) -> float:
    """Ray can place a fraction only within one device, so the fractions must fill each evenly."""
    return 100 // math.ceil(1 / share) / 100 if share else 0


@contextmanager
def user_errors_unwrapped() -> Iterator[None]:
    """Re-raises what a user can act on from a Ray worker as itself, without Ray's wrappers."""
    try:
        yield
    except Exception as error:
        raise _user_error(error) or error from None


def _user_error(error: BaseException) -> BaseException | None:
    from ray.exceptions import OutOfMemoryError, RayActorError, WorkerCrashedError

    if isinstance(error, OutOfMemoryError | RayActorError | WorkerCrashedError):
        return WorkerLostError("a worker died, perhaps for lack of memory; run the command again to resume")
    wrapped = [
        *getattr(error, "worker_failures", {}).values(),
        *(getattr(error, name, None) for name in ("cause", "_base_exc")),
    ]
    if isinstance(error, OneShotError | OSError) and not any(wrapped):
        return error
    inner = (each for each in (*wrapped, error.__cause__) if isinstance(each, BaseException))
    return next(filter(None, map(_user_error, inner)), None)
