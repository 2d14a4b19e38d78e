"""A backbone under DeepSpeed ZeRO, trained together with a class-sharded head.

The head stays outside the engine, which would overwrite every rank's rows with rank 0's.
"""

import os
from typing import Any

import torch
from torch import Tensor

from oneshot_dist.nn.flat import FlatBackbone
from oneshot_dist.nn.head import ShardedHead


class Engine:
    def __init__(self, backbone: FlatBackbone, head: ShardedHead, zero_stage: int) -> None:
        self.backbone, self.head, self._zero_stage = backbone, head, zero_stage
        settings = head.settings
        self._optimizer = torch.optim.SGD(
            backbone.parameters(), 0, settings.momentum, weight_decay=settings.weight_decay
        )
        self._engine, *_ = _deepspeed(backbone.flat.device).initialize(
            model=backbone, optimizer=self._optimizer, config=_config(zero_stage)
        )

    def step(self, crops: Tensor, labels: Tensor, rate: float) -> dict[str, Tensor]:
        """One SGD step on every rank's own samples. Returns the loss terms."""
        self._optimizer.param_groups[0]["lr"] = rate
        self.head.rate.fill_(rate)
        features = self._engine(crops)
        losses, gradient = self.head.step(features.detach(), labels)
        assert gradient is not None
        # The gradient is already that of the global mean, and DeepSpeed will average over ranks.
        self._engine.backward((features * (gradient * self.head.ranks.size)).sum())
        self._engine.step()
        return losses

    def network_state(self) -> dict[str, Tensor]:
        """The whole network on the CPU. Every rank must call this."""
        from deepspeed import zero

        with zero.GatheredParameters(self.backbone.flat, enabled=self._zero_stage == 3):
            weights = self.backbone.unflatten(self.backbone.flat.detach().clone())
        ranks = self.head.ranks
        # Each rank kept BatchNorm statistics of its own batches.
        state = {
            name: weights[name]
            if name in weights
            else ranks.sum(each / ranks.size)
            if each.is_floating_point()
            else each
            for name, each in self.backbone.network.state_dict().items()
        }
        return {name: each.cpu().contiguous() for name, each in state.items()}


def _deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type
    os.environ["LOCAL_RANK"] = str(device.index or 0)  # which it takes to be the GPU's number
    import deepspeed

    # Or it would spend a minute compiling a shared-memory extension for the CPU.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


def _config(zero_stage: int) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": 1,  # used only in its logs
        "gradient_clipping": 0.0,  # the default is 1
        "zero_allow_untested_optimizer": True,
        # The gradient's norm and the timer would each make the CPU wait for the GPU at every step.
        "zero_optimization": {
            "stage": zero_stage,
            "compute_grad_norm": zero_stage not in (1, 2),
            "reduce_bucket_size": 10_000_000,
        },
        "timers": {"throughput": {"enabled": False}},
    }
