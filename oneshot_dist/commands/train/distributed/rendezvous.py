"""Has the workers of one machine meet through a file. PyTorch's usual way listens on every interface."""

import secrets
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.torch import config


@dataclass
class LocalTorchConfig(config.TorchConfig):
    folder: str = ""

    @property
    def backend_cls(self) -> type:
        return _LocalBackend


class _LocalBackend(config._TorchBackend):
    def on_start(self, workers: Any, settings: LocalTorchConfig) -> None:
        group = {
            "backend": "nccl" if workers.get_resources_per_worker().get("GPU") else "gloo",
            "init_method": f"file://{settings.folder}/meeting-{secrets.token_hex(4)}",
            "world_size": len(workers),
            "timeout_s": settings.timeout_s,
        }
        workers.execute(config._set_torch_distributed_env_vars)
        join = config._setup_torch_process_group
        ray.get(
            [
                workers.execute_single_async(rank, join, world_rank=rank, **group)
                for rank in range(len(workers))
            ]
        )
