"""The one way to build a network, and to move its weights to and from safetensors."""

from collections.abc import Mapping

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fedpath.errors import BundleError, PlanError
from fedpath.models.unpadded import densenet_valid, patch_cnn, tissue_cnn
from fedpath.plan.recipe import TISSUE_PREFIX, NetworkSpec, Normalisation

_UNPADDED = {"densenet-valid": densenet_valid, "patch-cnn": patch_cnn, "tissue-cnn": tissue_cnn}


def build_network(architecture: str, tile_px: int, *, download: bool = False) -> nn.Module:
    """Randomly initialised, unless `download` fetches timm's pretrained weights."""
    if architecture in _UNPADDED:
        return _UNPADDED[architecture]()

    import timm  # takes seconds, which the small networks need not pay

    if not timm.is_model(architecture):
        raise PlanError(
            f"Architecture {architecture!r} is unknown. Use {', '.join(_UNPADDED)} or a name "
            f"that timm {timm.__version__} lists, such as resnet18.a1_in1k."
        )
    try:
        defaults = timm.get_pretrained_cfg(architecture)
        size = {"img_size": tile_px} if defaults and defaults.fixed_input_size else {}
        return timm.create_model(architecture, download, num_classes=2, **size)  # type: ignore[arg-type]
    except Exception as cause:  # timm and the hub's client raise many unrelated kinds
        raise PlanError(
            f"timm cannot provide {architecture} for {tile_px} px tiles: {cause}\nCheck the name. "
            "Without access to the model hub, set model.base to a safetensors file."
        ) from None


def expected_normalisation(network: nn.Module) -> Normalisation:
    stated = getattr(network, "pretrained_cfg", None)
    return Normalisation(mean=stated["mean"], std=stated["std"]) if stated else Normalisation()


Tensors = Mapping[str, Tensor]


def weights_of(network: nn.Module, tissue_model: Tensors | None = None) -> bytes:
    tissue = {TISSUE_PREFIX + name: tensor for name, tensor in (tissue_model or {}).items()}
    state = {**network.state_dict(), **tissue}.items()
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
    network = build_network(spec.architecture, spec.recipe.tile_px)
    try:
        network.load_state_dict(tensors)
    except RuntimeError as cause:
        raise BundleError(f"The weights do not fit {spec.architecture}: {cause!s:.500}") from None
    return network
