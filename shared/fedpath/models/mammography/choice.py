"""The networks by name, and ImageNet's weights for the parts that they fit."""

from typing import Any

from fedpath.errors import PlanError
from fedpath.models.mammography.end2end import End2End
from fedpath.models.mammography.four_view import FourView
from fedpath.models.mammography.glam import Glam
from fedpath.models.mammography.gmic import Gmic
from fedpath.models.mammography.interface import StagedNetwork
from fedpath.plan.mammography import FOUR_VIEW, MammogramRecipe
from fedpath.plan.recipe import Arguments
from fedpath.records import validated
from fedpath.terminal import log

_NETWORKS: dict[str, Any] = {"gmic": Gmic, "glam": Glam, FOUR_VIEW: FourView, "end2end": End2End}


def staged_network(
    name: str, recipe: MammogramRecipe, arguments: Arguments, download: bool
) -> StagedNetwork:
    kind = _NETWORKS[name]
    network: StagedNetwork = kind(
        recipe, validated(kind.Arguments, arguments, f"model.arguments of {name}", PlanError)
    )
    if download and network.imagenet:
        if arguments.get("width", 1) != 1:
            raise PlanError(
                f'ImageNet\'s weights fit no narrowed {name}. Set model.base = "random".'
            )
        _start_from_imagenet(network, *network.imagenet)
    return network


def _start_from_imagenet(network: StagedNetwork, part: str, source: str) -> None:
    import timm

    try:
        tensors = timm.create_model(source, pretrained=True).state_dict()
    except Exception as cause:  # timm and the hub's client raise many unrelated kinds
        raise PlanError(
            f"timm cannot fetch {source}: {cause!s:.400}\nWithout access to the model hub, set "
            'model.base to a safetensors file, or to "random".'
        ) from None
    unused = network.get_submodule(part).load_state_dict(tensors, strict=False).unexpected_keys
    log.info(
        "%d of %d tensors start from %s, and the others at random.",
        *(len(tensors) - len(unused), len(network.state_dict()), source),
    )
