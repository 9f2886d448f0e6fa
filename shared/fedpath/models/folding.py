"""Readying a network that will only score."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_NUMBERED = ("ResNet", "BasicBlock", "Bottleneck")
"""timm's classes in which `bn1` alone takes the output of `conv1`, and so on."""


def fold(network: nn.Module, dtype: torch.dtype) -> None:
    """Merges batch normalisation into the convolution before it, and casts as autocast would."""
    for parent in list(network.eval().modules()):
        for first, second in list(_in_a_row(parent)):
            convolution, norm = (getattr(parent, name, None) for name in (first, second))
            if type(convolution) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, first, fuse_conv_bn_eval(convolution, norm))
                setattr(parent, second, nn.Identity())
    for module in network.modules():
        if type(module) in (nn.Conv2d, nn.Linear):
            module.to(dtype)


def _in_a_row(parent: nn.Module) -> Iterator[tuple[str, str]]:
    if type(parent) is nn.Sequential:
        yield from pairwise(parent._modules)
    elif type(parent).__module__ == "timm.models.resnet" and type(parent).__name__ in _NUMBERED:
        yield from ((f"conv{number}", f"bn{number}") for number in (1, 2, 3))
