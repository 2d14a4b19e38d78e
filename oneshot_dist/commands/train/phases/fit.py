"""Runs the training loop for a backbone and a head, which restores, steps, verifies and saves."""

from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from oneshot_dist.commands.train.data.assignment import SampleAssignment
from oneshot_dist.commands.train.data.feed import read_batches
from oneshot_dist.commands.train.data.stream import Stream
from oneshot_dist.commands.train.distributed.context import Context, Meter
from oneshot_dist.commands.train.phases.checkpointer import BackboneState, Checkpointer, require_finite
from oneshot_dist.commands.train.phases.engine import Engine
from oneshot_dist.commands.train.phases.verification import verify_network
from oneshot_dist.commands.train.plan import Plan
from oneshot_dist.errors import OneShotError
from oneshot_dist.nn.augment import augment
from oneshot_dist.nn.flat import FlatBackbone
from oneshot_dist.nn.head import HeadSettings, ShardedHead
from oneshot_dist.spec.train import Schedule


def fit(
    phase: str, network: nn.Module, head: ShardedHead, stream: Stream, plan: Plan, context: Context
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Trains `network` and `head` on `stream`, and returns the network's state and a summary of the run."""
    schedule, rank = getattr(plan.spec, phase), context.ranks.rank
    steps = schedule.total_steps(stream.epoch_size)
    checkpointer = Checkpointer(plan.checkpoints[phase], plan.spec.checkpoint, context)
    saved, first = checkpointer.restore_backbone(), checkpointer.first_step
    unread = saved.unread if saved else [range(steps * schedule.batch_size)]
    assignment = SampleAssignment(unread, _batch_sizes(phase, schedule, context))
    checkpointer.restore_head(head)
    if saved:
        network.load_state_dict(saved.network)
    engine = _start_engine(network, head, schedule, plan, context)

    def state(done: int) -> BackboneState:
        still_unread = assignment.unread_after(done - first)
        return BackboneState(engine.network_state(), engine.momentum_state(), still_unread)

    blocks, batch_size = assignment.blocks(rank), assignment.batch_sizes[rank]
    batches = read_batches(stream, blocks, batch_size, context.reading_cores, context.device)
    meter = Meter(context, phase, steps, first)
    # Timing cuDNN's algorithms pays only here, where every batch has one shape.
    with closing(batches), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for step, batch in enumerate(meter.waiting_for(batches), first):
            if saved and step == first:
                engine.restore_momentum(saved.momentum, batch.crops)
            context.reseed(plan.spec.seed, step)
            losses = engine.step(batch.crops, batch.labels, schedule.rate_at(step, steps), step)
            meter.advance(schedule.batch_size, losses)
            if plan.pairs and (step + 1) % plan.spec.verification.steps == 0:
                verify_network(network, engine.network_state(), phase, step + 1, plan, context)
            if step + 1 < steps:
                checkpointer.after_step(step + 1, head, partial(state, step + 1))
    checkpointer.close()
    trained = engine.network_state()
    require_finite(trained, f"step {steps}")
    return trained, meter.summary()


def head_settings(schedule: Schedule, **loss_terms: Any) -> HeadSettings:
    """Combines the settings that both phases' schedules have with one phase's loss terms."""
    shared = schedule.model_dump(include={"momentum", "weight_decay", "sample_rate", "bf16_momentum"})
    return HeadSettings(**shared, **loss_terms)


def _batch_sizes(phase: str, schedule: Schedule, context: Context) -> list[int]:
    """Returns each worker's samples a step.

    The global batch is the same on any number of workers, so their shares of a part may differ by one sample.
    """
    part_size, least = schedule.batch_size // schedule.accumulation, 2 * context.ranks.size
    if part_size < least:
        raise OneShotError(
            f"{phase}.batch_size must be {least * schedule.accumulation} or more, "
            "since BatchNorm needs two photos a worker"
        )
    bounds = context.ranks.bounds(part_size)
    return [(stop - start) * schedule.accumulation for start, stop in pairwise(bounds)]


def _start_engine(
    network: nn.Module, head: ShardedHead, schedule: Schedule, plan: Plan, context: Context
) -> Engine:
    settings, parts = plan.spec.phase_one, schedule.accumulation
    # A CUDA graph cannot follow ZeRO 3's moving parameter, and would overwrite an accumulated gradient.
    mode = "default" if settings.zero_stage == 3 or parts > 1 else "reduce-overhead"
    compiled = settings.compile and context.device.type == "cuda"
    backbone = FlatBackbone(
        network.to(context.device), augment if settings.augment else None, mode if compiled else None
    )
    return Engine(backbone, head, settings.zero_stage, schedule.batch_size // parts, parts)
