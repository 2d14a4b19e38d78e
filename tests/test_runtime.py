import ipaddress
import os
import subprocess
import sys

import psutil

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
    peers = {
        ipaddress.ip_address(each.raddr.ip)
        for daemon in daemons
        for each in daemon.net_connections()
        if each.raddr
    }
    peers |= {
        ipaddress.ip_address(each.laddr.ip)
        for daemon in daemons
        for each in daemon.net_connections()
        if each.status == "LISTEN"
    }
    assert peers and all((getattr(peer, "ipv4_mapped", None) or peer).is_loopback for peer in peers)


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
