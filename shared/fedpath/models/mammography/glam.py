"""GLAM (Liu et al. 2021): saliency at three scales, refined by a second network on one crop."""

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from fedpath.models.mammography import pieces
from fedpath.models.mammography.interface import StagedNetwork
from fedpath.plan.mammography import MammogramRecipe
from fedpath.records import Record

_STRIDES, _WEIGHTS = (16, 32, 64), (0.2, 0.6, 0.2)
_LOCAL_TOP_SHARE = 0.3


class Glam(StagedNetwork):
    """As released, its prediction is the global part's. The local part only sharpens the map."""

    class Arguments(Record):
        width: float = Field(1, gt=0, le=1)
        top_share: float = Field(0.03, gt=0, le=1)
        sparsity: float = Field(3.26e-6, ge=0, le=1)

    def __init__(self, recipe: MammogramRecipe, arguments: Arguments) -> None:
        super().__init__()
        self._arguments = arguments
        self._window = max(4, round(32 * min(recipe.shape) / pieces.PUBLISHED_WIDTH))
        self.imagenet = ("local", "resnet34.a1_in1k")
        self.whole = pieces.ResNet22(stem_padding=3)
        self.scales = nn.ModuleList(nn.Conv2d(n, 2, 1, bias=False) for n in (64, 128, 256))
        self.local, channels = pieces.local_resnet(34, arguments.width)
        for name, module in self.local.named_modules():
            if isinstance(module, nn.Conv2d) and name.startswith("layer"):
                module.stride = (1, 1)
        self.local_head = nn.Conv2d(channels, 2, 1, bias=False)
        norms = [*map(self.whole.copying, (2, 3)), self.whole.end[0]]
        for head, norm in zip(self.scales, norms, strict=True):
            pieces.start_dark(head, norm)
        pieces.start_dark(self.local_head, self.local.get_submodule("layer4.2.bn2"))

    def forward(self, images: Tensor) -> Tensor:
        return self._logits(self._global_maps(images))

    def explained(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps, (height, width) = self._global_maps(images), images.shape[2:]
        local, corners = self._local_maps(images, maps)
        whole = pieces.weighted(
            [
                pieces.aligned(own[:, pieces.MALIGNANT], stride, (height, width))
                for own, stride in zip(maps, _STRIDES, strict=True)
            ],
            _WEIGHTS,
        )
        patches = functional.avg_pool2d(local, pieces.MAP_STEP_PX // 4)[:, pieces.MALIGNANT]
        places = (corners[:, 0] // pieces.MAP_STEP_PX).tolist()
        for own, patch, (top, left) in zip(whole, patches, places, strict=True):
            under = own[top : top + len(patch), left : left + len(patch)]
            under += patch[: under.shape[0], : under.shape[1]]
        return self._logits(maps), [whole / 2]

    def losses(self, images: Tensor, targets: Tensor, stage: str | None) -> Tensor:
        maps, parts = self._global_maps(images), []
        if stage != "local":
            parts.append((self._chances(maps), pieces.weighted(_enlarged(maps), _WEIGHTS)))
        if stage != "global":
            local, _ = self._local_maps(images, maps)
            parts.append((pieces.top_mean(local, _LOCAL_TOP_SHARE), local))
        losses = [
            pieces.binary_losses(chances, targets) + self._arguments.sparsity * own.sum((1, 2, 3))
            for chances, own in parts
        ]
        return sum(losses[1:], losses[0])

    def trains(self, name: str, stage: str | None) -> bool:
        return stage == "joint" or name.startswith("local") == (stage == "local")

    def _global_maps(self, images: Tensor) -> list[Tensor]:
        features = zip(self.scales, self.whole(images), strict=True)
        return [scale(own).float().sigmoid() for scale, own in features]

    def _chances(self, maps: list[Tensor]) -> Tensor:
        tops = [pieces.top_mean(own, self._arguments.top_share) for own in _enlarged(maps)]
        return pieces.weighted(tops, [1 / 3] * 3)

    def _logits(self, maps: list[Tensor]) -> Tensor:
        return pieces.as_logits(self._chances(maps)[:, pieces.MALIGNANT].logit(1e-7))

    def _local_maps(self, images: Tensor, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """With the crops' corners."""
        saliency = pieces.weighted(_enlarged(maps), _WEIGHTS)
        corners = pieces.best_windows(saliency, self._window, 1) * _STRIDES[0]
        crops = pieces.crops_at(images, corners, self._window * _STRIDES[0])
        return self.local_head(self.local(crops)).float().sigmoid(), corners


def _enlarged(maps: list[Tensor]) -> list[Tensor]:
    return [functional.interpolate(own, maps[0].shape[2:]) for own in maps]
