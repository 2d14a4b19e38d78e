"""Jobs for a cluster of two nodes with a core each. `test_on_a_cluster.py` submits them by name."""

import itertools
import json
import sys
from contextlib import closing
from pathlib import Path

from oneshot_dist.execution.executor import Executor, map_tasks
from tests.execution.stand_ins import block, stage


def ask_for_nodes(folder):
    """Ends once the autoscaler has been asked for more cores than the two that there are."""
    from ray._private.ray_constants import AUTOSCALER_RESOURCE_REQUEST_CHANNEL
    from ray.experimental.internal_kv import _internal_kv_get

    outputs = Executor.choose(is_small=True).map([stage("slow")], itertools.repeat(block("a")))
    with closing(outputs):
        for _ in outputs:
            if len(json.loads(_internal_kv_get(AUTOSCALER_RESOURCE_REQUEST_CHANNEL) or "[]")) > 2:
                break
        assert sorted(map_tasks(abs, range(-20, 0), 20)) == list(range(1, 21))


def lose_a_node(folder):
    blocks = [block(f"{number}a", f"{number}b") for number in range(60)]
    stages, finish = [stage("held", folder)], stage("receipts")
    found = list(filter(None, Executor.choose(is_small=True).map(stages, blocks, finish=finish, replicas=16)))
    assert sorted(each.words for each in found) == sorted(each["word"].to_pylist() for each in blocks)
    assert not any(each.crashes for each in found)


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
