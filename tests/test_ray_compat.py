"""One test for each reliance on Ray's internals. A failure after an upgrade says what has broken."""

import inspect
import ipaddress
import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution import ray_compat
from oneshot_dist.execution.cluster import ensure_ray


def test_embedded_ray_has_no_reason_to_leave_the_machine():
    ensure_ray()
    import ray

    assert [node["NodeManagerAddress"] for node in ray.nodes()] == ["127.0.0.1"]
    daemons = psutil.Process().children(recursive=True)
    head = next(each for each in daemons if "dashboard.py" in " ".join(each.cmdline())).environ()
    assert os.path.exists(f"{head['HOME']}/ray_bootstrap_config.yaml")
    assert (head["RAY_USAGE_STATS_ENABLED"], head["RAY_AUTH_MODE"]) == ("0", "token")
    assert ray.get(ray.remote(lambda: os.environ["HOME"]).remote()) == os.environ["HOME"] != head["HOME"]
    peers = set()
    for daemon in daemons:
        with suppress(psutil.NoSuchProcess):  # Ray starts some processes that end at once.
            for connection in daemon.net_connections():
                if end := connection.laddr if connection.status == "LISTEN" else connection.raddr:
                    peers.add(ipaddress.ip_address(end.ip))
    assert peers and all((getattr(peer, "ipv4_mapped", None) or peer).is_loopback for peer in peers)


def source_of(module):
    import ray

    return (Path(ray.__file__).parent / module).read_text()


@pytest.mark.parametrize(
    ("module", "text", "consequence"),
    [
        ("_private/ray_constants.py", "ENABLE_RAY_CLUSTER = ", "an early import of Ray goes unnoticed"),
        ("_private/ray_constants.py", '"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"', "Ray asks a public DNS server"),
        (
            "dashboard/modules/usage_stats/usage_stats_head.py",
            "ray_bootstrap_config.yaml",
            "Ray probes cloud metadata addresses",
        ),
        ("_common/usage/usage_lib.py", '"RAY_USAGE_STATS_REPORT_URL"', "a usage report leaves the machine"),
        (
            "_private/worker.py",
            "ray._private.utils.set_sigterm_handler(",
            "SIGTERM leaves Ray's agents behind",
        ),
        ("_private/worker.py", '"_temp_dir"', "Ray's logs are never deleted"),
        ("_private/worker.py", '"pid": "raylet"', "Ray prints each retry of a task on stdout"),
        *(
            ("data/_internal/execution/streaming_executor.py", text, "an embedded Ray Data starts slowly")
            for text in ("= create_cluster_autoscaler(", " _StatsManager.register_dataset_to_stats_actor(")
        ),
        *(
            ("data/_internal/execution/operators/actor_pool_map_operator.py", text, "actors start slowly")
            for text in ("=get_or_create_actor_location_tracker()", " get_actor_locations(")
        ),
        ("runtime_context.py", "def get_node_id", "readers cannot be placed beside their worker"),
        (
            "dashboard/modules/job/job_supervisor.py",
            ray_compat.JOB_VARIABLE,
            "a submitted job starts its own Ray",
        ),
    ],
)
def test_ray_still_has(module, text, consequence):
    assert text in source_of(module), f"Ray's {module} no longer has {text}, so {consequence}"


def test_ray_trains_process_group_can_still_be_set_up_through_a_file():
    from ray.train.torch import config

    broken = "ray_compat.local_torch_config no longer fits Ray Train, so embedded workers cannot meet"
    taken = set(inspect.signature(config._setup_torch_process_group).parameters)
    assert {"backend", "world_rank", "world_size", "init_method", "timeout_s"} <= taken, broken
    assert callable(config._set_torch_distributed_env_vars), broken
    assert issubclass(
        ray_compat.local_torch_config("folder").backend_cls, config.TorchConfig().backend_cls
    ), broken


def test_ray_data_can_still_be_fed_by_the_driver_after_it_has_run_dry():
    ensure_ray()

    def add_step(dataset):
        return dataset.map_batches(lambda block: block, batch_size=None, batch_format="pyarrow")

    with closing(ray_compat.DataStream(add_step, is_embedded=True)) as stream:
        for message in (b"first", b"second"):
            assert stream.receive(0.3) is None
            stream.send(message)
            assert bytes(stream.receive(60)) == message


def test_ray_datas_scheduler_still_calls_the_pause(monkeypatch):
    ensure_ray()
    import ray

    pauses = []
    monkeypatch.setattr(ray_compat, "_pause", lambda: pauses.append(1))
    dataset = ray.data.range(4, override_num_blocks=2)
    ray_compat.pause_scheduler(dataset.context)
    assert len(list(dataset.iter_rows())) == 4
    assert pauses, "Ray Data ignores the callback, so its scheduler will spin and slow training"


def test_a_workers_error_can_still_be_taken_out_of_rays_wrappers():
    ensure_ray()
    import ray
    from ray.train import WorkerGroupError
    from ray.train.v2._internal.exceptions import UserExceptionWithTraceback

    def refuse():
        raise OneShotError("bad shard")

    with pytest.raises(OneShotError) as from_a_task:
        ray.get(ray.remote(refuse).remote())
    from_training = WorkerGroupError("", {0: UserExceptionWithTraceback(OneShotError("bad shard"), "")})
    for wrapped in (from_a_task.value, from_training):
        with pytest.raises(Exception) as raised, ray_compat.user_errors_unwrapped():
            raise wrapped
        assert str(raised.value) == "bad shard", "users would see Ray's traceback in place of the message"


def test_ray_trains_exit_on_ctrl_c_becomes_an_interrupt_and_its_handler_is_removed():
    broken = "Ray Train handles Ctrl-C in another way, so an interrupted training may look finished"
    assert "sys.exit(0)" in source_of("train/v2/api/data_parallel_trainer.py"), broken

    def exit_as_ray_does():
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(0)

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        ray_compat.fit(SimpleNamespace(fit=exit_as_ray_does))
    assert signal.getsignal(signal.SIGINT) is handler


def test_no_command_imports_ray_before_its_settings_are_applied():
    stages = [
        f"commands.{name}.job"
        for name in (
            "ingest",
            "train",
            "evaluate",
            "calibrate",
            "verify",
            "tag",
            "export",
            "doctor",
            "reproduce",
        )
    ]
    modules = ", ".join(
        f"oneshot_dist.{name}"
        for name in [*stages, "tools.demo.tour", "tools.bench.train", "tools.bench.feed"]
    )
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'ray' not in sys.modules"], check=True
    )


def test_onnx_runtime_keeps_no_telemetry(tmp_path):
    script = "from oneshot_dist.faces.onnx.embedder import *; OnnxEmbedder(pixel_embedder(16), '')"
    subprocess.run([sys.executable, "-c", script], env={"HOME": str(tmp_path)}, check=True)
    assert not list(tmp_path.iterdir())
