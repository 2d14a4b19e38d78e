"""Phase one: learn the features, with cross-entropy and CCS on the base people."""

import safetensors.torch
import torch
from torch import nn

from oneshot_dist.errors import OneShotError
from oneshot_dist.nn.augment import augment
from oneshot_dist.nn.flat import FlatBackbone
from oneshot_dist.nn.head import HeadSettings, ShardedHead
from oneshot_dist.recognize.embedder import build_network
from oneshot_dist.store.model import Backbone
from oneshot_dist.store.records import StoredFile
from oneshot_dist.train.context import Context, Meter
from oneshot_dist.train.deal import Deal
from oneshot_dist.train.engine import Engine
from oneshot_dist.train.feed import hand_size, read_batches
from oneshot_dist.train.plan import Plan, TrainedBackbone


def learn_features(plan: Plan, context: Context) -> Backbone:
    settings, stream, ranks = plan.spec.phase_one, plan.base_photos, context.ranks
    assert stream is not None
    own_batch = max(2, -(-settings.batch_size // ranks.size))  # BatchNorm needs two
    batch = own_batch * ranks.size
    steps = settings.total_steps(stream.epoch_size, batch)
    engine = _build_engine(plan, context)

    hands = Deal([range(steps * batch)], ranks.size, hand_size(own_batch)).hands(ranks.rank)
    batches = read_batches(stream, hands, own_batch, context.readers, context.device)
    meter = Meter(context, "phase_one", steps)
    # Timing cuDNN's algorithms pays only here, where every batch has one shape.
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for step, (_, rows, crops) in enumerate(meter.waiting_for(batches)):
            meter.advance(batch, engine.step(crops, rows, settings.rate_at(step, steps)))

    state = engine.network_state()
    if ranks.rank == 0:
        file = StoredFile.write_once(plan.root, ".safetensors", safetensors.torch.save(state))
        trained = TrainedBackbone(
            backbone=Backbone(file=file, network=plan.spec.network), summary=meter.summary()
        )
        plan.backbone_record.write(trained.to_bytes())
    torch.distributed.barrier()
    return TrainedBackbone.load(plan.backbone_record).backbone


def _build_engine(plan: Plan, context: Context) -> Engine:
    spec, settings, device = plan.spec, plan.spec.phase_one, context.device
    torch.manual_seed(spec.seed)
    network = build_network(spec.network)
    if plan.initial_weights:
        _load_initial_weights(network, plan.initial_weights, str(settings.initial_weights))
    torch.manual_seed(spec.seed + 1 + context.ranks.rank)  # from here on, ranks must differ

    # ZeRO 3 moves the parameter at every step, which a CUDA graph cannot follow.
    mode = "default" if settings.zero_stage == 3 else "reduce-overhead"
    compiled = settings.compile and device.type == "cuda"
    backbone = FlatBackbone(
        network.to(device), augment if settings.augment else None, mode if compiled else None
    )
    classes = plan.roster.trained
    weights = torch.empty(len(context.ranks.share(classes)), network.dims, device=device).normal_(std=0.01)
    head_settings = HeadSettings(settings.momentum, settings.weight_decay, settings.ccs_weight)
    return Engine(backbone, ShardedHead(weights, classes, context.ranks, head_settings), settings.zero_stage)


def _load_initial_weights(network: nn.Module, data: bytes, source: str) -> None:
    """Layers that the network lacks, such as ImageNet's classifier, are ignored."""
    try:
        missing = network.load_state_dict(safetensors.torch.load(data), strict=False).missing_keys
    except safetensors.SafetensorError:
        raise OneShotError(f"{source}: not a safetensors file") from None
    except RuntimeError:
        raise OneShotError(
            f"{source}: its layers have other shapes than the network's; check network.width"
        ) from None
    if needed := [name for name in missing if name in dict(network.named_parameters())]:
        raise OneShotError(f"{source}: has no {needed[0]}; check network.architecture")
