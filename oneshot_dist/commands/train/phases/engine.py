"""Trains a backbone under DeepSpeed ZeRO, together with a class-sharded head.

The head stays outside the engine, which would overwrite every rank's rows with rank 0's.
"""

import os
from typing import Any

import torch
from torch import Tensor

from oneshot_dist.nn.flat import FlatBackbone
from oneshot_dist.nn.head import ShardedHead, Update

_MOMENTUM = "momentum_buffer"


class Engine:
    """Takes SGD steps on a backbone and a head. Every rank must call each method together.

    A global batch is accumulated in `parts` parts of `part_size` samples.
    """

    def __init__(
        self, backbone: FlatBackbone, head: ShardedHead, zero_stage: int, part_size: int, parts: int = 1
    ) -> None:
        self.backbone, self.head = backbone, head
        self._zero_stage, self._part_size, self._parts = zero_stage, part_size, parts
        backbone.pad_to_multiple(head.ranks.size)  # ZeRO 3 cannot restore momentum in unequal pieces.
        settings = head.settings
        self._optimizer = torch.optim.SGD(
            backbone.parameters(), 0, settings.momentum, weight_decay=settings.weight_decay
        )
        self._deepspeed = _import_deepspeed(backbone.flat.device)
        self._engine, *_ = self._deepspeed.initialize(
            model=backbone, optimizer=self._optimizer, config=_config(zero_stage, parts)
        )

    def step(self, crops: Tensor, labels: Tensor, rate: float, number: int = 0) -> dict[str, Tensor]:
        """Takes one SGD step, given this rank's share of each part, and returns the loss terms."""
        ranks = self.head.ranks
        self._optimizer.param_groups[0]["lr"] = rate
        all_labels = torch.stack(
            [ranks.gather_shares(part, self._part_size) for part in labels.chunk(self._parts)]
        )
        update = Update(self.head, all_labels, rate, number)
        for part in crops.chunk(self._parts):
            features = self._engine(part)
            all_features = ranks.gather_shares(features.detach(), self._part_size)
            gradient = update.add(all_features, wants_gradient=True)
            assert gradient is not None
            # This is the global mean's gradient, so the factor undoes DeepSpeed's mean over ranks and parts.
            gradient = ranks.sum_and_split(gradient) * (ranks.size * self._parts)
            self._engine.backward((features * gradient).sum())
            self._engine.step()
        return update.losses

    def network_state(self) -> dict[str, Tensor]:
        """Returns a copy of the whole network's state, on the CPU."""
        with self._deepspeed.zero.GatheredParameters(self.backbone.flat, enabled=self._zero_stage == 3):
            weights = self.backbone.unflatten(self.backbone.flat.detach().clone())
        state, ranks = self.backbone.network.state_dict(), self.head.ranks
        for name, buffer in self.backbone.network.named_buffers():
            if name.endswith(("running_mean", "running_var")):  # Each rank saw only its own batches.
                state[name] = (ranks.sum(buffer.double()) / ranks.size).to(buffer.dtype)
        return _copied_to_cpu(state | weights)

    def momentum_state(self) -> dict[str, Tensor]:
        """Returns the momentum by parameter name, so that it does not depend on how ZeRO split it."""
        flat = self.backbone.flat
        if not self.head.settings.momentum:
            return {}
        if self._zero_stage:
            momentum = self._deepspeed.utils.safe_get_full_optimizer_state(flat, _MOMENTUM)
        else:
            momentum = self._optimizer.state[flat][_MOMENTUM]
        return _copied_to_cpu(self.backbone.unflatten(momentum))

    def restore_momentum(self, by_name: dict[str, Tensor], crops: Tensor) -> None:
        """Sets the momentum to a saved `momentum_state`. Any batch of `crops` will do."""
        if not by_name:
            return
        # The optimizer has no momentum to set until it has taken a step, so it takes one of length zero.
        statistics = [buffer.clone() for buffer in self.backbone.network.buffers()]
        self._optimizer.param_groups[0]["lr"] = 0
        for part in crops.chunk(self._parts):
            features = self._engine(part)
            self._engine.backward((features * 0).sum())
            self._engine.step()
        for buffer, saved in zip(self.backbone.network.buffers(), statistics, strict=True):
            buffer.copy_(saved)
        flat = self.backbone.flat
        momentum = self.backbone.flatten(by_name).to(flat.device)
        if self._zero_stage:
            self._deepspeed.utils.safe_set_full_optimizer_state(flat, momentum, _MOMENTUM)
        else:
            self._optimizer.state[flat][_MOMENTUM].copy_(momentum)


def _copied_to_cpu(state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in state.items()
    }


def _import_deepspeed(device: torch.device) -> Any:
    os.environ["DS_ACCELERATOR"] = device.type
    os.environ["LOCAL_RANK"] = str(device.index or 0)  # DeepSpeed takes this to be the GPU's number.
    import deepspeed

    # Otherwise DeepSpeed would spend a minute compiling a shared-memory extension for the CPU.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    return deepspeed


def _config(zero_stage: int, parts: int) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": 1,  # used only in its logs
        "gradient_accumulation_steps": parts,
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
