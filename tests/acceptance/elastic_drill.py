"""Trains on a two-node cluster, takes one node away after the first checkpoint, and prints the summary."""

import json
import sys
import threading
from pathlib import Path

from oneshot_dist.execution.ray_compat import keep_ray_local, launcher_home
from oneshot_dist.jobs.run import run_job
from oneshot_dist.spec.building import build_spec
from tests.support.servers import eventually

keep_ray_local()
import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

shards, out, *settings = sys.argv[1:]
with launcher_home():
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    second = cluster.add_node(num_cpus=1)
ray.init(cluster.address, log_to_driver=False)
parts = []


def take_a_node_away():
    eventually(lambda: list(Path(out).glob("checkpoints/phase_one/commits/*.json")), 300)
    parts.extend({file.name for file in Path(out).rglob("part-*.json")})
    cluster.remove_node(second, allow_graceful=False)


threading.Thread(target=take_a_node_away, daemon=True).start()
spec = build_spec(
    {"job": "train", "shards": shards, "out": out}, [each.removeprefix("--set=") for each in settings]
)
summary = run_job(spec)
Path(out, "drill.json").write_text(json.dumps(summary["phase_one"] | {"workers_before": len(parts)}))
ray.shutdown()
cluster.shutdown()
