"""GMIC (Shen et al. 2021): a saliency map chooses crops, which a second network weighs."""

from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from fedpath.models.mammography import pieces
from fedpath.models.mammography.interface import StagedNetwork
from fedpath.plan.mammography import MammogramRecipe
from fedpath.records import Record

_STRIDE = 64
_ATTENTION = 128


class _Heads(NamedTuple):
    saliency: Tensor
    local: Tensor
    fused: Tensor
    """These two are logits."""


class Gmic(StagedNetwork):
    class Arguments(Record):
        depth: Literal[18, 34] = 18
        width: float = Field(1, gt=0, le=1)
        crops: int = Field(6, ge=1, le=16)
        top_share: float = Field(0.02, gt=0, le=1)
        sparsity: float = Field(3.26e-6, ge=0, le=1)

    def __init__(self, recipe: MammogramRecipe, arguments: Arguments) -> None:
        super().__init__()
        self._arguments = arguments
        self._window = max(2, round(4 * min(recipe.shape) / pieces.PUBLISHED_WIDTH))
        self.imagenet = ("local", f"resnet{arguments.depth}.a1_in1k")
        self.whole = pieces.ResNet22(stem_padding=3)
        self.saliency = nn.Conv2d(256, 2, 1, bias=False)
        pieces.start_dark(self.saliency, self.whole.end[0])
        self.local, channels = pieces.local_resnet(arguments.depth, arguments.width)
        self.content, self.gate = (nn.Linear(channels, _ATTENTION, bias=False) for _ in range(2))
        self.attention = nn.Linear(_ATTENTION, 1, bias=False)
        self.local_head = nn.Linear(channels, 2, bias=False)
        self.fusion = nn.Linear(256 + channels, 2)

    def forward(self, images: Tensor) -> Tensor:
        return pieces.as_logits(self._heads(images).fused[:, pieces.MALIGNANT])

    def explained(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        saliency, _, fused = self._heads(images)
        malignant = pieces.aligned(saliency[:, pieces.MALIGNANT], _STRIDE, images.shape[2:])
        return pieces.as_logits(fused[:, pieces.MALIGNANT]), [malignant]

    def losses(self, images: Tensor, targets: Tensor, stage: str | None) -> Tensor:
        saliency, *logits = self._heads(images)
        chances = [pieces.top_mean(saliency, self._arguments.top_share)]
        chances += [head.float().sigmoid() for head in logits]
        sparsity = self._arguments.sparsity * saliency.sum((1, 2, 3))
        return sum((pieces.binary_losses(head, targets) for head in chances), sparsity)

    def _heads(self, images: Tensor) -> _Heads:
        features = self.whole(images)[-1]
        saliency = self.saliency(features).float().sigmoid()
        corners = pieces.best_windows(saliency, self._window, self._arguments.crops) * _STRIDE
        crops = pieces.crops_at(images, corners, self._window * _STRIDE)
        seen = self.local(crops).mean((2, 3)).unflatten(0, corners.shape[:2])
        weights = self.attention(self.content(seen).tanh() * self.gate(seen).sigmoid()).softmax(1)
        summary = (weights * seen).sum(1)
        fused = self.fusion(torch.cat([features.amax((2, 3)), summary], 1))
        return _Heads(saliency, self.local_head(summary), fused)
