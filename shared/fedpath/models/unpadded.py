"""Networks without padding. Over a region they give exactly what they give tile by tile."""

from torch import Tensor, cat, nn
from torch.nn import functional


class UnpaddedNetwork(nn.Module):
    """`features`, then one convolution as wide as a tile's feature map, then 1 x 1 layers."""

    def __init__(self, features: nn.Module, window: nn.Conv2d, head: nn.Module) -> None:
        super().__init__()
        self.features, self.window, self.head = features, window, head
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, nonlinearity="relu")
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def dense(self, regions: Tensor, step: int = 1) -> Tensor:
        """Batch x 2 x rows x columns of logits, for every `step`-th tile position."""
        windows = functional.conv2d(
            self.features(regions), self.window.weight, self.window.bias, stride=step
        )
        logits: Tensor = self.head(windows)
        return logits

    def forward(self, tiles: Tensor) -> Tensor:
        return self.dense(tiles).flatten(1)


def _activated_convolution(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
    return [
        nn.BatchNorm2d(inputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(inputs, outputs, kernel, bias=False),
    ]


class _DenseUnit(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_activated_convolution(channels, 64, 1), *_activated_convolution(64, 32, 3)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return cat([inputs[..., 1:-1, 1:-1], self.layers(inputs)], dim=1)


def densenet_valid() -> UnpaddedNetwork:
    """Three dense blocks of four units: 279 px tiles, stride 16."""
    channels = 64
    layers: list[nn.Module] = [
        nn.Conv2d(3, channels, 7, stride=2, bias=False),
        nn.BatchNorm2d(channels),
        nn.MaxPool2d(3, stride=2),
        nn.ReLU(inplace=True),
    ]
    for block in range(3):
        for _ in range(4):
            layers.append(_DenseUnit(channels))
            channels += 32
        if block < 2:
            layers += [*_activated_convolution(channels, channels // 2, 1), nn.AvgPool2d(2)]
            channels //= 2
    layers += [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
    return UnpaddedNetwork(nn.Sequential(*layers), nn.Conv2d(channels, 2, 3), nn.Identity())


def patch_cnn() -> UnpaddedNetwork:
    """Six convolutions and four dense layers, written as convolutions: 96 px tiles, stride 8."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 16), (16, 32), (32, 64)):
        layers += [
            nn.Conv2d(inputs, outputs, 3),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3),
            nn.MaxPool2d(2),  # before ReLU: the same values from a quarter of the work
            nn.ReLU(inplace=True),
            nn.Dropout(0.2),
        ]
    head = nn.Sequential(
        *(nn.ReLU(), nn.Dropout(0.2), nn.Conv2d(128, 64, 1)),
        *(nn.ReLU(), nn.Dropout(0.2), nn.Conv2d(64, 32, 1)),
        *(nn.ReLU(), nn.Conv2d(32, 2, 1)),
    )
    return UnpaddedNetwork(nn.Sequential(*layers), nn.Conv2d(64, 128, 8), head)


def tissue_cnn() -> UnpaddedNetwork:
    """Three convolutions and a linear layer that tell usable tissue: 360 px tiles, stride 8."""
    layers: list[nn.Module] = []
    for inputs, outputs in ((3, 12), (12, 24), (24, 24)):
        layers += [nn.Conv2d(inputs, outputs, 5), nn.MaxPool2d(2), nn.ReLU(inplace=True)]
    return UnpaddedNetwork(nn.Sequential(*layers), nn.Conv2d(24, 2, 41), nn.Identity())
