"""Where a timm network looks."""

from typing import Any

from torch import Tensor, nn

from fedpath.models.mammography.pieces import attributed


def explained(network: nn.Module, images: Tensor) -> tuple[Tensor, list[Tensor]]:
    """As `StagedNetwork.explained`. A network whose features form no grid gets an empty map."""
    timm_network: Any = network
    features = timm_network.forward_features(images)
    if features.ndim == 4 and features.shape[1] == timm_network.num_features:
        return attributed([features], timm_network.forward_head)
    if features.ndim == 4:
        grid = features.permute(0, 3, 1, 2)
        return attributed([grid], lambda own: timm_network.forward_head(own.permute(0, 2, 3, 1)))
    logits = timm_network.forward_head(features)
    return logits, [logits.new_zeros(len(logits), 1, 1).float()]
