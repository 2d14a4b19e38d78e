"""The "improved" ResNet that ArcFace models use, with arcface_torch's parameter names."""

from torch import Tensor, nn

from oneshot_dist.nn.resnet import shortcut

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3), 50: (3, 4, 14, 3), 100: (3, 13, 30, 3)}


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.prelu = nn.PReLU(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, stride, 1, bias=False)
        self.bn3 = nn.BatchNorm2d(outputs)
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn3(self.conv2(self.prelu(self.bn2(self.conv1(self.bn1(x)))))) + self.downsample(x)


def _stage(inputs: int, outputs: int, blocks: int) -> nn.Sequential:
    return nn.Sequential(
        _Block(inputs, outputs, 2), *(_Block(outputs, outputs, 1) for _ in range(blocks - 1))
    )


class IResNet(nn.Module):
    """Maps RGB images valued from 0 to 255 to features of `8 * width` values."""

    def __init__(self, depth: int = 34, width: int = 64, crop_size: int = 112) -> None:
        super().__init__()
        blocks = _BLOCKS[depth]
        self.dims = 8 * width
        self.conv1 = nn.Conv2d(3, width, 3, 1, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.prelu = nn.PReLU(width)
        self.layer1 = _stage(width, width, blocks[0])
        self.layer2 = _stage(width, 2 * width, blocks[1])
        self.layer3 = _stage(2 * width, 4 * width, blocks[2])
        self.layer4 = _stage(4 * width, 8 * width, blocks[3])
        self.bn2 = nn.BatchNorm2d(8 * width)
        self.fc = nn.Linear(8 * width * (-(-crop_size // 16)) ** 2, self.dims)
        self.features = nn.BatchNorm1d(self.dims)
        self.features.weight.requires_grad = False
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.normal_(module.weight, std=0.1)  # the scale that ArcFace's learning rates assume

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.prelu(self.bn1(self.conv1(pixels / 127.5 - 1)))
        x = self.bn2(self.layer4(self.layer3(self.layer2(self.layer1(x)))))
        return self.features(self.fc(x.flatten(1)).to(self.features.weight.dtype))
