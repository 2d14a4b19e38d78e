"""Runs `bench train`, which times phase one, shard reading included, against a tuned Partial FC trainer.

The baseline's inputs are already on the device and it does no augmentation, which favours it.
"""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from oneshot_dist.commands.train.distributed.launch import launch
from oneshot_dist.commands.train.distributed.monitor import monitored
from oneshot_dist.commands.train.phases.phase_one import margin_of
from oneshot_dist.commands.train.plan import TrainedBackbone
from oneshot_dist.commands.train.planning import Inputs, make_plan
from oneshot_dist.commands.train.stored_settings import network_shape
from oneshot_dist.files.storage import Location
from oneshot_dist.nn.losses import Margin
from oneshot_dist.recognize.embedder import build_network
from oneshot_dist.spec.building import build_spec
from oneshot_dist.spec.train import TrainSpec
from oneshot_dist.tools.bench.measure import describe, measure_apart, pick_device
from oneshot_dist.tools.bench.partial_fc import PartialFc
from oneshot_dist.tools.bench.shards import draw_shards


def compare(
    architecture: str, people: int, batch: int, size: int, steps: int, device: str, assignments: list[str]
) -> dict[str, Any]:
    """Returns the images a second of phase one and of the baseline, on generated shards."""
    target = pick_device(device)
    with tempfile.TemporaryDirectory() as scratch:
        shards = draw_shards(Location.of(scratch) / "shards", people, min(steps * batch, 1 << 17), size)
        values = {
            "job": "train", "shards": shards.root.url, "out": f"{scratch}/model", "device": target.type,
            "workers": 1, "base_photos": 1, "threshold.hold_out": 0, "network.architecture": architecture,
            "phase_one": {"batch_size": batch, "steps": steps, "margin": "arcface"},
        }  # fmt: skip
        spec = build_spec(values, assignments)
        assert isinstance(spec, TrainSpec)
        measured = measure_apart(partial(baseline_step, spec, people, size), target, min(steps, 30))
        plan = make_plan(Inputs(spec), shards.people())
        with monitored(plan.root, spec.metrics, "bench") as monitor:
            launch(plan, monitor.record, "oneshot_dist.commands.train.phases.phase_one:learn_features")
        summary = TrainedBackbone.load(plan.backbone_record).summary
    ours, baseline = summary["images_per_second"], round(batch / measured.seconds, 1) if measured else None
    return {
        "unit": "images a second",
        "ours": ours,
        "baseline": baseline,
        "ratio": round(ours / baseline, 2) if baseline else None,
        "data_wait_share": summary["data_wait_share"],
        "device": describe(target),
        "architecture": architecture,
        "people": people,
    }


def baseline_step(spec: TrainSpec, people: int, size: int, device: torch.device) -> Callable[[], object]:
    """Returns a function that takes one training step as a tuned arcface_torch would.

    It uses channels-last, TF32, fp16 with loss scaling, and a clipped gradient.
    """
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high")
    on_gpu, settings = device.type == "cuda", spec.phase_one
    network = build_network(network_shape(spec.network), size).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    margin = margin_of(settings.model_copy(update={"margin": "arcface"}))
    assert isinstance(margin, Margin)
    head = PartialFc(torch.empty(people, network.dims, device=device).normal_(std=0.01), margin)
    parameters = [*network.parameters(), *head.parameters()]
    optimizer = torch.optim.SGD(
        parameters, 0.01, settings.momentum, weight_decay=settings.weight_decay, fused=True
    )
    scaler = torch.GradScaler(device.type, enabled=on_gpu)
    pixels = 255 * torch.rand(settings.batch_size, size, size, 3, device=device).permute(0, 3, 1, 2)
    labels = torch.randint(people, (settings.batch_size,), device=device)

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.float16, enabled=on_gpu):
            features = network(pixels)
        scaler.scale(head(features, labels)).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5)
        scaler.step(optimizer)
        scaler.update()

    return step
