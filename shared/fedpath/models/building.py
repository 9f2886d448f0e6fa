"""The one way to build a network, and to move its weights to and from safetensors."""

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor, nn

from fedpath.bundle import Model
from fedpath.errors import BundleError, PlanError
from fedpath.models.unpadded import densenet_valid, patch_cnn
from fedpath.plan.recipe import Normalisation

_UNPADDED = {"densenet-valid": densenet_valid, "patch-cnn": patch_cnn}


def build_network(architecture: str, tile_px: int, *, download: bool = False) -> nn.Module:
    """Randomly initialised, unless `download` fetches timm's pretrained weights."""
    if architecture in _UNPADDED:
        if download:
            raise PlanError(f'{architecture} has no pretrained weights. Set model.base = "random".')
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


def weights_of(network: nn.Module) -> bytes:
    state = network.state_dict().items()
    return safetensors.torch.save({name: t.cpu().contiguous().clone() for name, t in state})


def parse_weights(weights: bytes) -> dict[str, Tensor]:
    try:
        return safetensors.torch.load(weights)
    except SafetensorError as cause:
        raise BundleError(f"The weights are not a safetensors file ({cause}).") from None


def load_network(model: Model) -> nn.Module:
    spec = model.spec
    network = build_network(spec.architecture, spec.recipe.tile_px)
    try:
        network.load_state_dict(parse_weights(model.weights))
    except RuntimeError as cause:
        raise BundleError(f"The weights do not fit {spec.architecture}: {cause!s:.500}") from None
    return network
