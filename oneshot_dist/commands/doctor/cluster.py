"""The checks that run across a cluster's nodes."""

import socket
from collections.abc import Callable
from datetime import timedelta

import ray

from oneshot_dist.errors import OneShotError
from oneshot_dist.execution.cluster import cluster_resources, on_every_node

_SECONDS = 120


def resources() -> str:
    cpus, gpus = cluster_resources("auto")
    return f"{len(_nodes())} nodes, {cpus} cores, {gpus} GPUs"


def same_on_all_nodes(describe: Callable[[], str]) -> str:
    """Checks that `describe` returns the same text on every node as on the head."""
    if differing := [(node, text) for node, text in on_every_node(describe) if text != describe()]:
        raise OneShotError(f"{differing[0][0]} differs from the head: {differing[0][1]}")
    return "all have the head's versions"


def collective() -> str:
    """Checks an all-reduce over every GPU by NCCL, or else over every node with a core by Gloo."""
    gpus = [node for node in _nodes() for _ in range(int(node["Resources"].get("GPU", 0)))]
    nodes = gpus or [node for node in _nodes() if node["Resources"].get("CPU")]
    backend = "nccl" if gpus else "gloo"
    actor = ray.remote(num_cpus=0, num_gpus=int(bool(gpus)))(_Rank)
    ranks = [actor.options(label_selector={"ray.io/node-id": node["NodeID"]}).remote() for node in nodes]
    try:
        port = ray.get(ranks[0].free_port.remote(), timeout=_SECONDS)
        init_method = f"tcp://{nodes[0]['NodeManagerAddress']}:{port}"
        calls = [
            rank.add.remote(backend, init_method, number, len(ranks)) for number, rank in enumerate(ranks)
        ]
        sums = ray.get(calls, timeout=2 * _SECONDS)
    except ray.exceptions.GetTimeoutError:
        raise OneShotError("no answer in time: are the GPUs busy, or ports between nodes closed?") from None
    finally:
        for rank in ranks:
            ray.kill(rank)
    if set(sums) != {len(ranks) * (len(ranks) + 1) // 2}:
        raise OneShotError(f"the workers' sums differ: {sums}")
    return f"{len(ranks)} workers summed rightly over {backend}"


def _nodes() -> list[dict]:
    return [node for node in ray.nodes() if node["Alive"]]


class _Rank:
    def free_port(self) -> int:
        with socket.create_server((ray.util.get_node_ip_address(), 0)) as server:
            return server.getsockname()[1]

    def add(self, backend: str, init_method: str, rank: int, size: int) -> float:
        import torch
        import torch.distributed as dist

        dist.init_process_group(backend, init_method, timedelta(seconds=_SECONDS), size, rank)
        dist.all_reduce(total := torch.tensor(rank + 1.0, device="cuda" if backend == "nccl" else "cpu"))
        return float(total)
