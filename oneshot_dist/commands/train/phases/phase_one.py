"""Runs phase one, which learns the features with cross-entropy and CCS on the base people."""

import io
import pickle
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from oneshot_dist.commands.train.distributed.context import Context
from oneshot_dist.commands.train.phases.fit import fit, head_settings
from oneshot_dist.commands.train.plan import Plan, TrainedBackbone
from oneshot_dist.commands.train.stored_settings import network_shape
from oneshot_dist.errors import OneShotError
from oneshot_dist.formats.model.embedders import Backbone
from oneshot_dist.formats.records import StoredFile
from oneshot_dist.nn.baseline_losses import Sphere
from oneshot_dist.nn.head import ShardedHead
from oneshot_dist.nn.losses import Margin
from oneshot_dist.recognize.embedder import build_network
from oneshot_dist.spec.train import PhaseOne

_LOSS_WEIGHTS = {"ccs_weight", "centre_weight", "sgm_weight"}


def learn_features(plan: Plan, context: Context) -> Backbone:
    """Trains and stores a backbone, or returns the one that an identical phase one has left."""
    if plan.backbone_record.is_file():
        return TrainedBackbone.load(plan.backbone_record).backbone
    settings, classes = plan.spec.phase_one, plan.class_layout.trained
    torch.manual_seed(plan.spec.seed)
    network = build_network(network_shape(plan.spec.network), plan.crop_size)
    if plan.initial_weights:
        load_weights(network, plan.initial_weights, str(settings.initial_weights))
    if settings.skip:
        return store_backbone(network.state_dict(), plan, context)
    context.reseed(plan.spec.seed, -1)
    weights = torch.empty(len(context.ranks.share(classes)), network.dims, device=context.device)
    weights.normal_(std=0.01)
    losses = head_settings(settings, margin=margin_of(settings), **settings.model_dump(include=_LOSS_WEIGHTS))
    head = ShardedHead(weights, classes, context.ranks, losses)
    assert plan.base_photos is not None
    state, summary = fit("phase_one", network, head, plan.base_photos, plan, context)
    backbone = store_backbone(state, plan, context)
    if context.ranks.rank == 0:
        plan.backbone_record.write(TrainedBackbone(backbone=backbone, summary=summary).to_bytes())
        plan.checkpoints["phase_one"].clear()
    return backbone


def store_backbone(state: dict[str, Tensor], plan: Plan, context: Context) -> Backbone:
    """Has rank 0 write the weights, and returns their record on every rank."""
    stored = []
    if context.ranks.rank == 0:
        file = StoredFile.write_once(plan.root, ".safetensors", safetensors.torch.save(state))
        stored.append(Backbone(file=file, network=network_shape(plan.spec.network), crop_size=plan.crop_size))
    return context.ranks.gather_lists(stored)[0]


def margin_of(settings: PhaseOne) -> Margin | Sphere | None:
    """Returns the margin that the settings ask for, with its paper's size unless they give one."""
    size = settings.margin_size
    if settings.margin == "sphereface":
        return Sphere(int(size or 4))
    if settings.margin == "arcface":
        return Margin(settings.margin_scale, angular=0.5 if size is None else size)
    if settings.margin == "cosface":
        return Margin(settings.margin_scale, additive=0.4 if size is None else size)
    return None


def load_weights(network: nn.Module, data: bytes, source: str) -> None:
    """Loads a safetensors or PyTorch file into `network`.

    Every layer must fit, except for an ImageNet classifier in the file, which is dropped.
    """
    state = {name.removeprefix("module."): tensor for name, tensor in _read_state(data, source).items()}
    try:
        missing, extra = network.load_state_dict(state, strict=False)
    except RuntimeError:
        raise OneShotError(
            f"{source}: its layers have other shapes; check network.width and the crop size"
        ) from None
    # Only the file may have a spare `fc`. In an IResNet that layer makes the features, so it must be loaded.
    unmatched = [name for name in missing if not name.startswith("standardize.")]
    unmatched += [name for name in extra if not name.startswith(("fc.", "standardize."))]
    if unmatched:
        raise OneShotError(
            f"{source}: it and the network differ in {unmatched[0]}; check network.architecture"
        )


def _read_state(data: bytes, source: str) -> dict[str, Any]:
    try:
        if data[8:9] == b"{":  # A safetensors file has its JSON header after an 8-byte length.
            return safetensors.torch.load(data)
        state = torch.load(io.BytesIO(data), "cpu", weights_only=True)  # This runs no code from the file.
        return dict(state.get("state_dict_backbone", state))  # An arcface_torch checkpoint nests the weights.
    except safetensors.SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, AttributeError:
        raise OneShotError(f"{source}: not a safetensors file or a plain PyTorch state dict") from None
