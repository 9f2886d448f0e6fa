"""What several of the networks are made of."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

PUBLISHED_WIDTH = 1920
BENIGN, MALIGNANT = 0, 1
MAP_STEP_PX = 8
_EPSILON = 1e-7
_CONSTANTS = 8
_DARK_LOGIT = -4
_SMOOTHING_CELLS = 0.6


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, opens_stage: bool) -> None:
        super().__init__()
        last = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        # So a cell begins by seeing only its own place. Otherwise, with no label for where a
        # lesion is, the network as readily learns to light up beside it.
        nn.init.zeros_(last.weight)
        self.before = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.convolutions = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            last,
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if opens_stage else None

    def forward(self, values: Tensor) -> Tensor:
        active = self.before(values)
        total: Tensor = self.convolutions(active)
        return total.add_(self.shortcut(active) if self.shortcut else values)


class ResNet22(nn.Module):
    WIDTHS = (16, 32, 64, 128, 256)

    def __init__(self, stem_padding: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(1, 16, 7, 2, stem_padding, bias=False), nn.MaxPool2d(3, 2)
        )
        steps = zip((16, *self.WIDTHS), self.WIDTHS, (1, 2, 2, 2, 2), strict=False)
        self.stages = nn.ModuleList(
            nn.Sequential(_Block(inputs, width, stride, True), _Block(width, width, 1, False))
            for inputs, width, stride in steps
        )
        self.end = nn.Sequential(nn.BatchNorm2d(256), nn.ReLU(inplace=True))

    def forward(self, images: Tensor) -> list[Tensor]:
        """At strides of 16, 32 and 64."""
        outputs = [self.stem(images[:, :1].contiguous(memory_format=torch.channels_last))]
        for stage in self.stages:
            outputs = [*outputs[-2:], stage(outputs[-1])]
        return [*outputs[:2], self.end(outputs[2])]

    @torch.no_grad()
    def copying(self, stage: int) -> nn.Module:
        """Starts a stage with its first outputs as copies, and gives the layer that they copy."""
        shortcut = self.get_parameter(f"stages.{stage}.0.shortcut.weight")
        shortcut[: shortcut.shape[1], :, 0, 0] = torch.eye(shortcut.shape[1])
        return self.get_submodule(f"stages.{stage}.0.before.0")


@torch.no_grad()
def start_dark(head: nn.Module, norm: nn.Module) -> None:
    """A map has no bias, so a few features start as constants, and hold it down. Others lift it.

    Otherwise all of its weights turn negative, and a lesion shows as a dark hole in a ring.
    """
    norm.get_parameter("weight")[:_CONSTANTS], norm.get_parameter("bias")[:_CONSTANTS] = 0, 1
    weights, features = head.get_parameter("weight").zero_(), len(norm.get_parameter("bias"))
    weights[:, :features].uniform_(0, -_DARK_LOGIT / features)
    weights[:, :_CONSTANTS] = _DARK_LOGIT / _CONSTANTS


def local_resnet(depth: int, width: float) -> tuple[nn.Module, int]:
    """timm's, giving its last feature map, with that map's number of channels."""
    from timm.models.resnet import BasicBlock, ResNet  # slow to import

    channels = tuple(narrowed(count, width) for count in (64, 128, 256, 512))
    layers = (2, 2, 2, 2) if depth == 18 else (3, 4, 6, 3)
    block: Any = BasicBlock
    network = ResNet(block, layers, num_classes=0, global_pool="", channels=channels)
    return network, channels[-1]


def narrowed(channels: int, width: float) -> int:
    return max(8, round(channels * width / 8) * 8)


def weighted(tensors: Sequence[Tensor], weights: Sequence[float]) -> Tensor:
    return torch.stack([t * weight for t, weight in zip(tensors, weights, strict=True)]).sum(0)


def standardised(images: Tensor) -> Tensor:
    """Each channel of each image, by its own mean and deviation."""
    deviation, mean = torch.std_mean(images, (2, 3), correction=0, keepdim=True)
    return (images - mean) / deviation.clamp_min(1e-5)


def top_mean(maps: Tensor, share: float) -> Tensor:
    """Of that share of each map's cells."""
    cells = maps.flatten(2)
    return cells.topk(max(1, round(cells.shape[2] * share))).values.mean(2)


@torch.no_grad()
def best_windows(maps: Tensor, side: int, count: int) -> Tensor:
    """Batch x count x the row and column of each window's first cell. Each is emptied in turn."""
    low, high = maps.amin((2, 3), keepdim=True), maps.amax((2, 3), keepdim=True)
    interest = ((maps - low) / (high - low).clamp_min(_EPSILON)).sum(1, keepdim=True)
    rows, columns = (torch.arange(cells, device=maps.device) for cells in maps.shape[2:])
    corners = []
    for _ in range(count):
        means = functional.avg_pool2d(interest, side, 1)
        best = means.flatten(1).argmax(1, keepdim=True)
        top, left = best // means.shape[3], best % means.shape[3]
        down, across = ((at >= s) & (at < s + side) for at, s in ((rows, top), (columns, left)))
        interest = interest * ~(down[:, None, :, None] & across[:, None, None])
        corners.append(torch.cat([top, left], 1))
    return torch.stack(corners, 1)


def crops_at(images: Tensor, corners: Tensor, side: int) -> Tensor:
    """All in one batch, with three channels. A last cell may reach past the image's edge."""
    padded = functional.pad(images[:, :1], (0, 64, 0, 64), mode="replicate")[:, 0]
    rows, columns = (corners[..., None] + torch.arange(side, device=images.device)).unbind(2)
    samples = torch.arange(len(images), device=images.device)[:, None, None, None]
    crops = padded[samples, rows[..., None], columns[:, :, None]].flatten(0, 1)
    return crops[:, None].expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


def binary_losses(chances: Tensor, targets: Tensor) -> Tensor:
    """Cross-entropy, summed over each sample's known targets."""
    right = torch.where(targets == 1, chances.float(), 1 - chances.float())
    return (-(right + _EPSILON).log() * targets.isfinite()).sum(1)


def as_logits(malignant: Tensor) -> Tensor:
    return torch.stack([torch.zeros_like(malignant), malignant], 1)


def aligned(maps: Tensor, stride: int, shape: Sequence[int], first_centre: float = 2.5) -> Tensor:
    """A batch of maps, redrawn so that each cell lies at the centre of the pixels it came from.

    Strided convolutions centre their first cell near the image's corner, not half a stride in.
    Smoothing lets a peak fall between cells; its height is kept.
    """

    def weights(pixels: int, cells: int) -> Tensor:
        steps = pixels // MAP_STEP_PX
        centres = (torch.arange(steps, device=maps.device) + 0.5) * pixels / steps
        places = ((centres - first_centre) / stride).clamp(0, cells - 1)
        distances = places[:, None] - torch.arange(cells, device=maps.device)
        return (-((distances / _SMOOTHING_CELLS) ** 2) / 2).softmax(1)

    with torch.autocast(maps.device.type, enabled=False):
        down, across = map(weights, shape, maps.shape[1:])
        smooth = down @ maps.float() @ across.T
    own, found = (some.amax((1, 2), keepdim=True) for some in (maps, smooth))
    return smooth * own / found.clamp_min(_EPSILON)


def attributed(
    features: Sequence[Tensor], head: Callable[..., Tensor]
) -> tuple[Tensor, list[Tensor]]:
    """For a network without a map of its own: each feature, times its effect on the logit.

    The features are one batch x channels x rows x columns for each view. A map peaks at its
    view's probability.
    """
    with torch.enable_grad():
        leaves = [view.detach().requires_grad_() for view in features]
        logits = head(*leaves).float()
        margins, maps = (logits[:, 1] - logits[:, 0]).view(len(logits), -1), []
        for leaf, margin in zip(leaves, margins.T, strict=True):
            (effect,) = torch.autograd.grad(margin.sum(), leaf, retain_graph=True)
            share = (effect.float() * leaf.float()).sum(1)
            share = (share - share.mean((1, 2), keepdim=True)).relu()
            share = share / share.amax((1, 2), keepdim=True).clamp_min(_EPSILON)
            maps.append((share * margin.sigmoid()[:, None, None]).detach())
    return logits.detach(), maps
