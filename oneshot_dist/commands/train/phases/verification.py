"""Measures accuracy on verification pairs during and after training. Each rank embeds some of the crops."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from oneshot_dist.commands.train.distributed.context import Context
from oneshot_dist.commands.train.plan import Plan, Verified
from oneshot_dist.execution.workers import WorkerResources
from oneshot_dist.formats.model.embedders import Backbone, OnnxFile
from oneshot_dist.recognize.calibration.verification import verify
from oneshot_dist.recognize.embedder import Embedder


def verify_network(
    network: nn.Module, state: dict[str, Tensor], phase: str, step: int, plan: Plan, context: Context
) -> None:
    """Verifies a copy of `network` that is given `state`, and reports the figures to the driver."""
    snapshot = copy.deepcopy(network)
    snapshot.load_state_dict(state)
    embedder = Embedder.of_network(snapshot, f"the backbone at step {step}", context.device.type)
    context.report(Verified(phase, step, _verify(embedder, plan, context)))


def verify_stored(stored: OnnxFile | Backbone, plan: Plan, context: Context) -> dict[str, Any] | None:
    """Returns the finished embedder's verification figures, or None if the plan has no pairs."""
    if not plan.pairs:
        return None
    resources = WorkerResources(context.device.type, context.threads)
    return _verify(Embedder.stored(plan.root, stored, resources), plan, context)


def _verify(embedder: Embedder, plan: Plan, context: Context) -> dict[str, Any]:
    assert plan.pairs is not None
    share = context.ranks.share(len(plan.pairs.crops))
    crops = plan.pairs.crops[share.start : share.stop]
    features = embedder(crops) if share else torch.zeros(0, plan.dims, device=context.device)
    return verify(context.ranks.gather_uneven(features).cpu().numpy(), plan.pairs)
