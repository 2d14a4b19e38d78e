"""The standard ResNet, of any width, with torchvision's parameter names."""

from torch import Tensor, nn

_BLOCKS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}
_IMAGENET_MEAN = (0.485, 0.456, 0.406)
_IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
_CPU_VECTOR = 16  # floats, with AVX-512


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        nn.init.zeros_(self.bn2.weight)  # each block starts as the identity, which trains faster
        self.downsample = shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


class _Projection(nn.Conv2d):
    """A strided 1 x 1 convolution.

    With fewer channels than a vector holds, oneDNN's weight gradient overruns its buffer and is wrong
    (https://github.com/uxlfoundation/oneDNN/issues/6035), so training takes the stride first.
    """

    def forward(self, x: Tensor) -> Tensor:
        if self.in_channels >= _CPU_VECTOR or not self.training:
            return super().forward(x)
        return nn.functional.conv2d(x[..., :: self.stride[0], :: self.stride[1]], self.weight)


def shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    """Returns a residual block's skip connection, which is a projection if the shape changes."""
    if stride == 1 and inputs == outputs:
        return nn.Identity()
    return nn.Sequential(_Projection(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))


def _stage(inputs: int, outputs: int, blocks: int, stride: int) -> nn.Sequential:
    rest = (_Block(outputs, outputs, 1) for _ in range(blocks - 1))
    return nn.Sequential(_Block(inputs, outputs, stride), *rest)


class ResNet(nn.Module):
    """Maps RGB images valued from 0 to 255 to the last pooling layer's `8 * width` values.

    With `standardize` each value is then brought to zero mean and unit variance. Pooled values are never
    negative, so without that all faces point much the same way.
    """

    pixel_mean: Tensor
    pixel_deviation: Tensor

    def __init__(self, depth: int = 34, width: int = 64, standardize: bool = True) -> None:
        super().__init__()
        blocks = _BLOCKS[depth]
        self.dims = 8 * width
        for name, values in (("pixel_mean", _IMAGENET_MEAN), ("pixel_deviation", _IMAGENET_DEVIATION)):
            self.register_buffer(name, 255 * Tensor(values).view(3, 1, 1), persistent=False)
        self.conv1 = nn.Conv2d(3, width, 7, 2, 3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.layer1 = _stage(width, width, blocks[0], 1)
        self.layer2 = _stage(width, 2 * width, blocks[1], 2)
        self.layer3 = _stage(2 * width, 4 * width, blocks[2], 2)
        self.layer4 = _stage(4 * width, 8 * width, blocks[3], 2)
        self.standardize = nn.BatchNorm1d(self.dims, affine=False) if standardize else nn.Identity()
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.bn1(self.conv1((pixels - self.pixel_mean) / self.pixel_deviation)).relu()
        x = nn.functional.max_pool2d(x, 3, 2, 1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.standardize(x.mean((2, 3), dtype=self.pixel_mean.dtype))
