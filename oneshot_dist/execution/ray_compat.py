"""Everything that relies on Ray's internals or undocumented habits. Check this file when Ray is upgraded.

`tests/test_ray_compat.py` has a test for each reliance. Ray is imported late throughout, because it reads
the settings of `keep_ray_local` when it is first imported.
"""

import atexit
import logging
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from oneshot_dist.errors import OneShotError, WorkerLostError
from oneshot_dist.execution.signals import handlers_restored, signals_deferred

JOB_VARIABLE = "RAY_JOB_CONFIG_JSON_ENV_VAR"  # Ray sets this in the driver of a submitted job.

_STAY_LOCAL = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",  # Ray reports even that reporting is disabled.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray would find its address through a public DNS server.
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "RAY_AUTH_MODE": "token",
}
_SCHEDULER_PAUSE_SECONDS = 0.02


def keep_ray_local() -> None:
    """Stops Ray from contacting outside addresses. Call it before the process first imports Ray."""
    os.environ.update(_STAY_LOCAL)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))


@contextmanager
def launcher_home() -> Iterator[str]:
    """Start Ray inside this: its head probes cloud metadata addresses unless HOME has a launcher config."""
    # The folder is not in TMPDIR, which may be too long a path for Ray's sockets.
    real_home, home = os.path.expanduser("~"), tempfile.mkdtemp(prefix="oneshot-ray-", dir="/tmp")
    atexit.register(shutil.rmtree, home, ignore_errors=True)  # The head reads it well after it starts.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["HOME"] = home
    try:
        yield home
    finally:
        os.environ["HOME"] = real_home


def start_embedded_ray() -> None:
    """Starts a Ray that stays on this machine, and that stops with this process."""
    keep_ray_local()
    import ray

    if ray._private.ray_constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported before keep_ray_local(); call that, or ray.init(), first")
    home = os.path.expanduser("~")
    # Ray's own handler would exit halfway through starting, and leave its agents behind.
    ray._private.utils.set_sigterm_handler = lambda sigterm_handler: None
    with signals_deferred(), launcher_home() as scratch:
        ray.init(
            address="local",
            _temp_dir=None if "RAY_TMPDIR" in os.environ else scratch,  # Ray never deletes its logs.
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env={"env_vars": {"HOME": home}},
        )
        # Registering Ray's exit hook again makes it run before the scratch folder is removed.
        atexit.register(ray.shutdown, _exiting_interpreter=True)


def local_torch_config(folder: str) -> Any:
    """Makes Ray Train's workers meet through a file. PyTorch's usual store listens on every interface."""
    import ray
    from ray.train.torch import config

    class FileBackend(config._TorchBackend):
        def on_start(self, workers: Any, settings: Any) -> None:
            group = {
                "backend": "nccl" if workers.get_resources_per_worker().get("GPU") else "gloo",
                "init_method": f"file://{folder}/rendezvous-{secrets.token_hex(4)}",
                "world_size": len(workers),
                "timeout_s": settings.timeout_s,
            }
            workers.execute(config._set_torch_distributed_env_vars)
            join, ranks = config._setup_torch_process_group, range(len(workers))
            ray.get([workers.execute_single_async(rank, join, world_rank=rank, **group) for rank in ranks])

    class LocalTorchConfig(config.TorchConfig):
        backend_cls = FileBackend

    return LocalTorchConfig()


def fit(trainer: Any) -> Any:
    """Runs a Ray Train trainer, and returns what rank 0 returned.

    On Ctrl-C Ray Train exits with 0, as if it had finished, and it never removes its signal handler.
    """
    with user_errors_unwrapped(), handlers_restored():
        try:
            return trainer.fit().return_value
        except SystemExit:
            raise KeyboardInterrupt from None


def pause_scheduler(data_context: Any) -> None:
    """Once Ray Data has read far enough ahead, its scheduler spins and takes the GIL from training."""
    from ray.data._internal.execution.execution_callback import ExecutionCallback

    class Pause(ExecutionCallback):
        def on_execution_step(self, executor: Any) -> None:
            _pause()

    data_context.custom_execution_callback_classes = [Pause]


def _pause() -> None:
    time.sleep(_SCHEDULER_PAUSE_SECONDS)


@contextmanager
def user_errors_unwrapped() -> Iterator[None]:
    """Raises a worker's error that a user can act on as itself, without the wrappers that Ray adds."""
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
    causes = (cause for cause in (*wrapped, error.__cause__) if isinstance(cause, BaseException))
    return next(filter(None, map(_user_error, causes)), None)
