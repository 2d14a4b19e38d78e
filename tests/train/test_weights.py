"""Tests starting phase one from other projects' weights."""

import io
import os

import pytest
import safetensors.torch
import torch
import torchvision
from torch.testing import assert_close

from oneshot_dist.commands.train.phases.phase_one import load_weights
from oneshot_dist.errors import OneShotError
from oneshot_dist.nn.iresnet import IResNet
from oneshot_dist.nn.resnet import ResNet
from tests.train import arcface_torch


def pickled(state):
    torch.save(state, file := io.BytesIO())
    return file.getvalue()


def without_fc(state):
    return {name: tensor for name, tensor in state.items() if not name.startswith("fc.")}


@pytest.mark.parametrize("save", [pickled, safetensors.torch.save])
def test_imagenet_weights_load_without_their_classifier(save):
    imagenet, network = torchvision.models.resnet18().state_dict(), ResNet(18)
    load_weights(network, save(imagenet), "")
    assert all(torch.equal(parameter, imagenet[name]) for name, parameter in network.named_parameters())


@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda state: state, id="model.pt"),
        pytest.param(lambda state: {"epoch": 3, "state_dict_backbone": state}, id="checkpoint_gpu_0.pt"),
        pytest.param(lambda state: {f"module.{name}": state[name] for name in state}, id="saved under DDP"),
    ],
)
def test_an_arcface_torch_checkpoint_loads_and_gives_arcface_torchs_features(wrap):
    state, network = arcface_torch.random_state(), IResNet(18).eval()
    load_weights(network, pickled(wrap(state)), "")
    pixels = 255 * torch.rand(2, 3, 112, 112, generator=torch.Generator().manual_seed(1))
    with torch.no_grad():
        assert_close(network(pixels), arcface_torch.features(state, pixels), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("depth", "count"), [(18, 24_025_600), (34, 34_139_328), (50, 43_590_848), (100, 65_156_160)]
)
def test_iresnets_have_arcface_torchs_number_of_parameters(depth, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in IResNet(depth).parameters()) == count


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: pickled(IResNet(34, width=4).state_dict()), "check network.architecture"),
        (lambda: pickled(IResNet(18, width=8).state_dict()), "check network.width"),
        (lambda: pickled(without_fc(IResNet(18, width=4).state_dict())), "differ in fc.weight"),
        (lambda: pickled({"conv1.weight": os.getcwd}), "not a safetensors file or a plain"),
        (lambda: b"<html></html>", "not a safetensors file or a plain"),
    ],
)
def test_weights_that_do_not_fit_are_refused(content, cause):
    with pytest.raises(OneShotError, match=f"given.pt: .*{cause}"):
        load_weights(IResNet(18, width=4), content(), "given.pt")
