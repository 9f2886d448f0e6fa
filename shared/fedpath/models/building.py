"""The one way to build a network, and to move its weights to and from safetensors."""

from collections.abc import Mapping
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fedpath.errors import BundleError, PlanError
from fedpath.models.blocks import cut
from fedpath.models.mammography.choice import staged_network
from fedpath.models.unpadded import densenet_valid, patch_cnn, tissue_cnn
from fedpath.plan.mammography import STAGES, MammogramRecipe
from fedpath.plan.recipe import TISSUE_PREFIX, AnyRecipe, Arguments, NetworkSpec, Normalisation

_UNPADDED = {"densenet-valid": densenet_valid, "patch-cnn": patch_cnn, "tissue-cnn": tissue_cnn}


def build_network(
    architecture: str,
    recipe: AnyRecipe,
    arguments: Arguments | None = None,
    *,
    download: bool = False,
    published: Mapping[str, Any] | None = None,
) -> nn.Module:
    """Random, unless `download` fetches timm's weights, or those that `published` describes."""
    if architecture in _UNPADDED:
        return _UNPADDED[architecture]()
    if architecture in STAGES and isinstance(recipe, MammogramRecipe):
        return staged_network(architecture, recipe, arguments or {}, download)

    import timm  # takes seconds, which the small networks need not pay

    if not timm.is_model(architecture):
        raise PlanError(
            f"Architecture {architecture!r} is unknown. Use {', '.join([*_UNPADDED, *STAGES])} "
            f"or a name that timm {timm.__version__} lists, such as resnet18.a1_in1k."
        )
    try:
        defaults = timm.get_pretrained_cfg(architecture)
        options: dict[str, Any] = {"num_classes": 2, "pretrained_cfg": published}
        options |= {"img_size": recipe.shape} if defaults and defaults.fixed_input_size else {}
        options |= (arguments or {}).items()
        return timm.create_model(architecture, download, **options)
    except Exception as cause:  # timm and the hub's client raise many unrelated kinds
        raise PlanError(
            f"timm cannot provide {architecture} for {recipe}: {cause}\nCheck the name. "
            "Without access to the model hub, set model.base to a safetensors file."
        ) from None


def expected_normalisation(network: nn.Module) -> Normalisation:
    stated = getattr(network, "pretrained_cfg", None)
    return Normalisation(mean=stated["mean"], std=stated["std"]) if stated else Normalisation()


Tensors = Mapping[str, Tensor]


def weights_of(tensors: Tensors, tissue_model: Tensors | None = None) -> bytes:
    tissue = {TISSUE_PREFIX + name: tensor for name, tensor in (tissue_model or {}).items()}
    state = {**tensors, **tissue}.items()
    return safetensors.torch.save({name: t.cpu().contiguous().clone() for name, t in state})


def parse_weights(weights: bytes) -> tuple[Tensors, Tensors]:
    """The network's own tensors, and its tissue model's."""
    try:
        own = safetensors.torch.load(weights)
    except SafetensorError as cause:
        raise BundleError(f"The weights are not a safetensors file ({cause}).") from None
    prefixed = [name for name in own if name.startswith(TISSUE_PREFIX)]
    return own, {name.removeprefix(TISSUE_PREFIX): own.pop(name) for name in prefixed}


def load_network(spec: NetworkSpec, tensors: Tensors) -> nn.Module:
    network = build_network(spec.architecture, spec.recipe, spec.arguments)
    cut(network, spec.blocks)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as cause:
        raise BundleError(f"The weights do not fit {spec.architecture}: {cause!s:.500}") from None
    return network
