"""What the trainer and the scorer know of a network that brings its own loss and stages."""

from abc import ABC, abstractmethod

from torch import Tensor, nn


class StagedNetwork(nn.Module, ABC):
    """Like any other, it gives a batch x 2 of logits; or x 2 x 4, if it reads four views."""

    imagenet: tuple[str, str] | None = None
    """The part that ImageNet's weights fit, and timm's name for them."""

    @abstractmethod
    def losses(self, images: Tensor, targets: Tensor, stage: str | None) -> Tensor:
        """One for each sample. A target that is NaN is not known."""

    @abstractmethod
    def explained(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The logits, and for each view a batch of maps, from 0 to 1, that cover its image."""

    def trains(self, name: str, stage: str | None) -> bool:
        """Of a parameter, or of a module with a dot after it."""
        return True

    def rate_share(self, stage: str | None) -> float:
        return 1
