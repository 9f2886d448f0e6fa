"""End2End (Shen et al. 2019): VGG16 learns on patches, and then on whole images."""

from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fedpath.models.mammography import pieces
from fedpath.models.mammography.interface import StagedNetwork
from fedpath.plan.mammography import PATCH_STAGE, MammogramRecipe
from fedpath.records import Record

PATCH_CLASSES = 5
_VGG16 = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
_LAST_RATE_SHARE = 0.1


class End2End(StagedNetwork):
    class Arguments(Record):
        width: float = Field(1, gt=0, le=1)

    def __init__(self, recipe: MammogramRecipe, arguments: Arguments) -> None:
        super().__init__()
        # The published mean, and a deviation like ImageNet's so that its weights fit.
        self.pretrained_cfg = {"mean": (52.18 / 255,) * 3, "std": (0.226,) * 3}
        self.imagenet = ("", "vgg16.tv_in1k")
        self.features, channels = nn.Sequential(), 3
        for published, count in _VGG16:
            for _ in range(count):
                layer = nn.Conv2d(channels, pieces.narrowed(published, arguments.width), 3, 1, 1)
                # PyTorch's own start fades away over thirteen layers without normalisation.
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                self.features += nn.Sequential(layer, nn.ReLU(inplace=True))
                channels = layer.out_channels
            self.features.append(nn.MaxPool2d(2))
        self.patch_head = nn.Linear(channels, PATCH_CLASSES)
        self.top = nn.Sequential()
        for _ in range(2):
            self.top += nn.Sequential(
                nn.Conv2d(channels, channels, 3, 1, 1),
                nn.BatchNorm2d(channels),
                nn.ReLU(inplace=True),
                nn.MaxPool2d(2),
            )
        self.top_head = nn.Linear(channels, 2)

    def forward(self, images: Tensor) -> Tensor:
        return self._logits(self.features(images))

    def explained(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        logits, (own,) = pieces.attributed([self.features(images)], self._logits)
        return logits, [pieces.aligned(own, 32, images.shape[2:], first_centre=16)]

    def losses(self, images: Tensor, targets: Tensor, stage: str | None) -> Tensor:
        """A patch's targets are 1 for each class that it may be of."""
        if stage != PATCH_STAGE:
            labels = targets[:, pieces.MALIGNANT].long()
            return cross_entropy(self(images).float(), labels, reduction="none")
        logits: Tensor = self.patch_head(self.features(images).mean((2, 3))).float()
        return logits.logsumexp(1) - (logits + targets.log()).logsumexp(1)

    def trains(self, name: str, stage: str | None) -> bool:
        return stage == "whole" or name.startswith("top") == (stage == "top")

    def rate_share(self, stage: str | None) -> float:
        return _LAST_RATE_SHARE if stage == "whole" else 1

    def _logits(self, features: Tensor) -> Tensor:
        logits: Tensor = self.top_head(self.top(features).mean((2, 3)))
        return logits
