"""A timm network as a row of blocks, to cut it short or to freeze its first part."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from fedpath.errors import PlanError

Step = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Halves:
    """One after the other, they are the network."""

    frozen: Step
    trained: Step


def cut(network: nn.Module, blocks: int | None) -> None:
    """Drops the later blocks, in place."""
    if blocks is None:
        return
    row = _row(network, blocks, "model.blocks")
    timm_network: Any = network
    if _family(network) == "VisionTransformer":
        timm_network.blocks = timm_network.blocks[:blocks]
        return
    for name in row.blocks[blocks:]:
        network.set_submodule(name, nn.Identity())
    timm_network.num_features = timm_network.feature_info[blocks]["num_chs"]
    timm_network.reset_classifier(2)


def last_modules(network: nn.Module, blocks: int | None) -> tuple[str, ...]:
    """The names of that many last blocks and what follows them; none if nothing is frozen."""
    if blocks is None:
        return ()
    if blocks == 0:
        return (_classifier(network),)
    row = _row(network, blocks, "model.trained_blocks")
    return (*row.blocks[-blocks:], *row.head)


def halves(network: nn.Module, trained: Sequence[str]) -> Halves:
    timm_network: Any = network
    if len(trained) == 1:
        return Halves(
            lambda x: timm_network.forward_head(timm_network.forward_features(x), pre_logits=True),
            network.get_submodule(trained[0]),
        )
    row = _row(network, 1, "model.trained_blocks")
    blocks = [network.get_submodule(name) for name in row.blocks]
    first = sum(name not in trained for name in row.blocks)
    return Halves(_chain([*row.before, *blocks[:first]]), _chain([*blocks[first:], *row.after]))


@dataclass(frozen=True)
class _Row:
    before: list[Step]
    blocks: list[str]
    after: list[Step]
    head: list[str]
    """The modules that `after` uses."""


def _family(network: nn.Module) -> str:
    """By name, since a subclass may run its parts in another order."""
    return type(network).__name__


def _row(network: nn.Module, needed: int, key: str) -> _Row:
    parts: Any = network
    if _family(network) == "VisionTransformer":
        row = _Row(
            [parts.patch_embed, parts._pos_embed, parts.patch_drop, parts.norm_pre],
            [f"blocks.{index}" for index in range(len(parts.blocks))],
            [parts.norm, parts.forward_head],
            ["norm", "attn_pool", "fc_norm", "head"],
        )
    elif _family(network) == "ResNet":
        layers = [f"layer{number}" for number in range(1, 5)]
        row = _Row(
            [parts.conv1, parts.bn1, parts.act1, parts.maxpool],
            [name for name in layers if not isinstance(getattr(parts, name), nn.Identity)],
            [parts.forward_head],
            ["fc"],
        )
    else:
        raise PlanError(
            f"{key} = {needed} needs a ResNet or a plain vision transformer. "
            "Any other timm network trains whole, or with model.trained_blocks = 0."
        )
    if needed > len(row.blocks):
        raise PlanError(f"{key} = {needed}, but the network has {len(row.blocks)}. Lower it.")
    return row


def _classifier(network: nn.Module) -> str:
    head = getattr(network, "get_classifier", lambda: None)()
    if not isinstance(head, nn.Linear):
        raise PlanError(
            "model.trained_blocks needs a timm network that ends in one linear layer. Remove it."
        )
    return next(str(name) for name, module in network.named_modules() if module is head)


def _chain(steps: Sequence[Step]) -> Step:
    def run(values: Tensor) -> Tensor:
        for step in steps:
            values = step(values)
        return values

    return run
