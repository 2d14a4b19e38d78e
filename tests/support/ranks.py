"""Runs a function on several gloo ranks, with no Ray."""

import multiprocessing
import os
import pickle
import tempfile

import torch
import torch.distributed as dist

from oneshot_dist.nn.ranks import Ranks

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["torch", "torch._dynamo", "oneshot_dist.nn.head"])


def on_ranks(size, function, *arguments):
    """Each rank's return value of `function(ranks, *arguments)`."""
    with tempfile.TemporaryDirectory() as folder:
        work = pickle.dumps((function, arguments))
        torch.multiprocessing.start_processes(_run, (size, folder, work), size, start_method="forkserver")
        return [torch.load(f"{folder}/{rank}", weights_only=False) for rank in range(size)]


def _run(rank, size, folder, work):
    torch.set_num_threads(1)
    os.environ |= {"RANK": str(rank), "WORLD_SIZE": str(size)}
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=size)
    function, arguments = pickle.loads(work)
    torch.save(function(Ranks.current(), *arguments), f"{folder}/{rank}")
    dist.destroy_process_group()
