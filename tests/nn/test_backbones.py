import copy

import pytest
import torch
import torchvision
from torch.testing import assert_close

from oneshot_dist.nn.augment import augment
from oneshot_dist.nn.flat import FlatBackbone
from oneshot_dist.nn.resnet import ResNet, shortcut


@pytest.mark.parametrize("depth", [18, 34])
def test_resnet_is_torchvisions_up_to_the_last_pooling_layer(depth):
    reference = getattr(torchvision.models, f"resnet{depth}")()
    reference.fc = torch.nn.Identity()
    ours = ResNet(depth, standardize=False)
    ours.load_state_dict(reference.state_dict())
    pixels = 255 * torch.rand(4, 3, 64, 64)
    normalize = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    assert_close(ours(pixels), reference(normalize(pixels / 255)), rtol=1e-3, atol=1e-3)


def test_flat_backbone_has_the_networks_outputs_gradients_and_statistics():
    network = ResNet(18, width=4).double()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    flat = FlatBackbone(copy.deepcopy(network))
    crops = torch.randint(256, (6, 40, 40, 3), dtype=torch.uint8)
    outputs = flat(crops), network(crops.permute(0, 3, 1, 2).double())
    for output in outputs:
        output.sin().sum().backward()
    assert len(list(flat.parameters())) == 1
    assert_close(*outputs)
    assert_close(
        flat.unflatten(flat.flat.grad), {name: weight.grad for name, weight in network.named_parameters()}
    )
    assert_close(dict(flat.network.named_buffers()), dict(network.named_buffers()))


def test_augment_mirrors_about_half_and_keeps_faces_upright():
    torch.manual_seed(0)
    pixels = torch.full((400, 3, 32, 32), 40.0)
    pixels[..., 6:12, 6:12] = 255
    changed = augment(pixels)
    brightest = changed[:, 0].flatten(1).argmax(1)
    assert 160 < (brightest % 32 >= 16).sum() < 240
    assert (brightest // 32 < 16).all()
    assert changed.min() >= 0 and changed.max() <= 255 and len(changed.sum((1, 2, 3)).unique()) > 390


@pytest.mark.parametrize("width", [4, 6, 12, 16])
def test_a_narrow_shortcut_has_the_gradient_of_a_strided_convolution(width):
    torch.manual_seed(0)
    projection = shortcut(width, 2 * width, 2)[0].to(memory_format=torch.channels_last)
    pixels = torch.randn(18, width, 16, 16).contiguous(memory_format=torch.channels_last)
    weight = projection.weight.detach().double().requires_grad_()
    projection(pixels).square().mean().backward()
    torch.nn.functional.conv2d(pixels.double(), weight, stride=2).square().mean().backward()
    assert_close(projection.weight.grad, weight.grad.float())
