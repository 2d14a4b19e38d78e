"""Tags on a two-node cluster, takes one node away after the first commits, and saves the summary."""

import json
import os
import sys
import threading
from pathlib import Path

from oneshot_dist.commands.tag import queue, scoring
from oneshot_dist.execution.ray_compat import keep_ray_local, launcher_home
from oneshot_dist.files.storage import Location
from oneshot_dist.formats.results.snapshot import Results
from oneshot_dist.jobs.run import run_job
from oneshot_dist.spec.tag import TagSpec
from tests.support.servers import eventually

keep_ray_local()
import ray  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

model, corpus, out = sys.argv[1:]
scoring._TAGGER, queue._FIRST_BLOCK["cpu"], os.environ["SECONDS_A_FILE"] = "tests.tag.faulty:Tagger", 4, "0.1"
with launcher_home():
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    second = cluster.add_node(num_cpus=1)
ray.init(cluster.address, log_to_driver=False)


def take_a_node_away():
    eventually(lambda: len(Results.latest(Location.of(out)).read(0)) > 30, 300)
    cluster.remove_node(second, allow_graceful=False)


threading.Thread(target=take_a_node_away, daemon=True).start()
summary = run_job(TagSpec(model=model, corpus=corpus, out=out, commit_seconds=0))
Path(out, "drill.json").write_text(json.dumps(summary))
ray.shutdown()
cluster.shutdown()
