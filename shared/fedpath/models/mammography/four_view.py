"""The four-view network of Wu et al. 2019, on images alone."""

import torch
from torch import Tensor, nn

from fedpath.models.mammography import pieces
from fedpath.models.mammography.interface import StagedNetwork
from fedpath.plan.mammography import MammogramRecipe
from fedpath.records import Record

_STRIDE, _FIRST_CENTRE_PX = 64, 5.5


class _Projection(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.column = pieces.ResNet22(stem_padding=0)
        # Four pairs of logits: left and right benign, then left and right malignant.
        self.heads = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 8))


class FourView(StagedNetwork):
    """Its channels are L-CC, R-CC, L-MLO and R-MLO. A missing one is blank, and adds nothing."""

    class Arguments(Record):
        pass

    def __init__(self, recipe: MammogramRecipe, arguments: Arguments) -> None:
        super().__init__()
        self._sizes = (recipe.size_px, recipe.mlo_size_px or recipe.size_px)
        self.projections = nn.ModuleList([_Projection(), _Projection()])

    def forward(self, images: Tensor) -> Tensor:
        return self._malignant(*self.features(images))

    def explained(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        logits, maps = pieces.attributed(self.features(images), self._malignant)
        return logits, [
            pieces.aligned(own, _STRIDE, self._sizes[view // 2], _FIRST_CENTRE_PX)
            for view, own in enumerate(maps)
        ]

    def losses(self, images: Tensor, targets: Tensor, stage: str | None) -> Tensor:
        chances = self._margins(*self.features(images)).sigmoid()
        shown = _present(images).view(-1, 2, 2).repeat(1, 1, 2)
        known = torch.where(shown, targets[:, None], torch.nan)
        return pieces.binary_losses(chances.flatten(1), known.flatten(1))

    def features(self, images: Tensor) -> list[Tensor]:
        present, found = _present(images)[..., None, None, None], list[Tensor]()
        for index, (height, width) in enumerate(self._sizes):
            sides = pieces.standardised(images[:, 2 * index : 2 * index + 2, :height, :width])
            column = self.projections[index].get_submodule("column")
            both = column(sides.flatten(0, 1)[:, None])[-1].unflatten(0, (-1, 2))
            found += (both * present[:, 2 * index : 2 * index + 2]).unbind(1)
        return found

    def _margins(self, *features: Tensor) -> Tensor:
        """Batch x projection x head."""
        pooled = torch.stack([view.mean((2, 3)) for view in features], 1).view(-1, 2, 512)
        heads = (projection.get_submodule("heads") for projection in self.projections)
        logits = torch.stack([h(p) for h, p in zip(heads, pooled.unbind(1), strict=True)], 1)
        return logits.float()[..., 1::2] - logits.float()[..., ::2]

    def _malignant(self, *features: Tensor) -> Tensor:
        return pieces.as_logits(self._margins(*features)[..., 2:].flatten(1))


def _present(images: Tensor) -> Tensor:
    return images.amax((2, 3)) > images.amin((2, 3))
