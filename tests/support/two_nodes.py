"""A Ray cluster of two nodes on loopback, with a token. A line on stdin takes the second node away."""

import os
import sys

from oneshot_dist.execution.ray_compat import keep_ray_local, launcher_home

keep_ray_local()
os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
from ray.cluster_utils import Cluster  # noqa: E402

with launcher_home():
    head = {"num_cpus": 1, "include_dashboard": True, "dashboard_port": int(sys.argv[1])}
    agent = {"dashboard_agent_listen_port": int(sys.argv[2])}  # another Ray may have the usual one
    cluster = Cluster(initialize_head=True, head_node_args=head | agent)
    second = cluster.add_node(num_cpus=1)
print("ready", flush=True)
for _ in sys.stdin:
    cluster.remove_node(second, allow_graceful=False)
cluster.shutdown()
