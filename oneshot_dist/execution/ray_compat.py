"""Everything that relies on Ray's internals or undocumented habits. Check this file when Ray is upgraded.

`tests/test_ray_compat.py` has a test for each reliance. Ray is imported late throughout, because it reads
the settings of `keep_ray_local` when it is first imported.
"""

import atexit
import functools
import logging
import os
import queue
import secrets
import shutil
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from oneshot_dist.errors import OneShotError, WorkerLostError
from oneshot_dist.execution.signals import handlers_restored, signals_deferred

if TYPE_CHECKING:
    import pyarrow as pa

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
_COLLECTOR_SECONDS = 2
_TASK_RETRIES = 3
_DEATH_REPORTS = "retries remaining", "A worker died or was killed"
_RESTART_WARNING = b"has constructor arguments in the object store"
_stderr_lock = threading.Lock()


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
        # Unlike that hook, this one does not wait for workers' logs, which are not shown.
        atexit.register(ray.shutdown)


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


def as_block(message: bytes) -> pa.Table:
    """Ray Data neither splits a block of one row, nor converts anything that is packed inside it."""
    import pyarrow as pa

    return pa.table({"message": pa.array([message], pa.large_binary())})


def from_block(block: pa.Table) -> pa.Buffer:
    return block["message"][0].as_buffer()


class DataStream:
    """A running Ray Data pipeline that the driver feeds, a message to a block, until it is closed.

    Ray Data's own sources must know all their blocks at the start, or else run in a task whose replay after a
    lost node would give other blocks. Its iterators can neither time out nor kill a busy actor.
    """

    def __init__(self, add_steps: Callable[[Any], Any], is_embedded: bool) -> None:
        import ray.data
        from ray.data._internal.execution.execution_callback import ExecutionCallback
        from ray.data._internal.execution.operators.task_pool_map_operator import TaskPoolMapOperator
        from ray.data._internal.logical.optimizers import get_execution_plan

        _hide_worker_deaths()
        if is_embedded:
            _drop_cluster_services()
        source = ray.data.from_blocks([as_block(b"")])
        context = source.context
        context.enable_progress_bars = context.print_on_execution_start = False
        context.execution_no_progress_timeout_s = -1  # Another job may hold the GPUs for hours.
        dataset = add_steps(source)
        plan, _ = get_execution_plan(dataset._logical_plan)

        if isinstance(plan.dag, TaskPoolMapOperator):  # Otherwise a task that kills its worker never ends.
            plan.dag._ray_remote_args["max_retries"] = _TASK_RETRIES

        self._inputs: deque[Any] = deque()
        self._outputs: queue.SimpleQueue[pa.Buffer | Exception] = queue.SimpleQueue()
        first = next(iter(plan.dag.post_order_iter()))
        first.has_next, first._get_next_inner = lambda: bool(self._inputs), self._inputs.popleft
        first.has_completed = lambda: False

        def pause_if_idle(executor: Any) -> None:
            """With no task to wait for, the scheduler would spin and take the GIL from the driver."""
            if not self._inputs and not any(step.num_active_tasks() for step in executor._topology):
                _pause()

        callback = ExecutionCallback()
        callback.on_execution_step = pause_if_idle
        self._executor = dataset._create_executor()
        with _restart_warning_hidden():
            bundles = self._executor.execute(plan.dag, dataset._initial_stats(), [callback])
        self._collector = threading.Thread(target=self._collect, args=(bundles,), daemon=True)
        self._collector.start()

    def send(self, message: bytes) -> None:
        import ray
        from ray.data._internal.execution.interfaces import BlockEntry, RefBundle
        from ray.data.block import BlockMetadata

        block = as_block(message)
        metadata = BlockMetadata(num_rows=1, size_bytes=len(message), exec_stats=None, input_files=None)
        entry = BlockEntry(ray.put(block), metadata)
        self._inputs.append(RefBundle((entry,), owns_blocks=False, schema=block.schema))

    def receive(self, seconds: float) -> pa.Buffer | None:
        """Returns a message that has been through every step, or None if none comes in time."""
        try:
            output = self._outputs.get(timeout=seconds)
        except queue.Empty:
            return None
        if isinstance(output, Exception):
            with user_errors_unwrapped():
                raise output
        return output

    def is_restarting_actors(self) -> bool:
        return any(step.get_actor_info().restarting for step in self._executor._topology)

    def close(self) -> None:
        with signals_deferred():
            self._executor.shutdown(force=True)
            self._collector.join(_COLLECTOR_SECONDS)

    def _collect(self, bundles: Any) -> None:
        import ray

        try:
            for bundle in bundles:
                for block in ray.get(list(bundle.block_refs)):
                    self._outputs.put(from_block(block))
        except Exception as error:
            self._outputs.put(error)


def actor_restarts() -> dict[str, int]:
    """Returns how often each of this job's actors has been restarted. The public API needs a dashboard."""
    import ray
    from ray._private import state

    job = ray.JobID.from_hex(ray.get_runtime_context().get_job_id())
    return {actor: facts["NumRestarts"] for actor, facts in state.actors(job_id=job).items()}


@functools.cache
def _drop_cluster_services() -> None:
    """Spares an embedded Ray three actors that take longer to start than a job's own.

    They serve a dashboard, an autoscaler and the draining of nodes, and it has none of these.
    """
    import ray
    from ray.data._internal.execution import streaming_executor
    from ray.data._internal.execution.interfaces import ExecutionResources
    from ray.data._internal.execution.operators import actor_pool_map_operator as actor_pool

    total = ExecutionResources.from_resource_dict(ray.cluster_resources())
    autoscaler = SimpleNamespace(
        try_trigger_scaling=_ignore, on_executor_shutdown=_ignore, get_total_resources=lambda: total
    )
    streaming_executor.create_cluster_autoscaler = lambda *_, **__: autoscaler
    streaming_executor._StatsManager = SimpleNamespace(
        register_dataset_to_stats_actor=_ignore, update_execution_metrics=_ignore
    )
    tracker = SimpleNamespace(update_actor_location=SimpleNamespace(remote=_ignore))
    actor_pool.get_or_create_actor_location_tracker = lambda: tracker
    actor_pool.get_actor_locations = lambda _: {}


def _ignore(*_: object, **__: object) -> None:
    pass


@functools.cache
def _hide_worker_deaths() -> None:
    """A job reports errors and deaths in its own words. Ray would print each retry, and on stdout."""
    from ray._private import worker

    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    show = worker.print_to_stdstream

    def show_the_rest(data: dict[str, Any], ignore_prefix: bool) -> None:
        is_death = any(report in line for report in _DEATH_REPORTS for line in data["lines"])
        if not (is_death and data.get("pid") == "raylet"):
            show(data, ignore_prefix)

    worker.print_to_stdstream = show_the_rest


@contextmanager
def _restart_warning_hidden() -> Iterator[None]:
    """Ray's C++ logs an error for the first actor of any Ray Data pool, and no setting stops only that."""
    with _stderr_lock, tempfile.TemporaryFile() as held, open(os.dup(2), "wb") as stderr:
        sys.stderr.flush()
        try:
            os.dup2(held.fileno(), 2)
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
            held.seek(0)
            stderr.writelines(line for line in held if _RESTART_WARNING not in line)


@contextmanager
def user_errors_unwrapped() -> Iterator[None]:
    """Raises a worker's error that a user can act on as itself, without the wrappers that Ray adds."""
    try:
        yield
    except Exception as error:
        raise _user_error(error) or error from None


def _user_error(error: BaseException) -> BaseException | None:
    from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError, WorkerCrashedError

    if isinstance(error, ObjectLostError | OutOfMemoryError | RayActorError | WorkerCrashedError):
        return WorkerLostError("a worker died, perhaps for lack of memory; run the command again to resume")
    wrapped = [
        *getattr(error, "worker_failures", {}).values(),
        *(getattr(error, name, None) for name in ("cause", "_base_exc")),
    ]
    if isinstance(error, OneShotError | OSError) and not any(wrapped):
        return error
    causes = (cause for cause in (*wrapped, error.__cause__) if isinstance(cause, BaseException))
    return next(filter(None, map(_user_error, causes)), None)
