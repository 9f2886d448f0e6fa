"""The weights that a run starts from. Only the coordinator ever downloads any."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fedpath.bundle import MAX_WEIGHTS_MB, Model, read_bundle, sha256
from fedpath.errors import BundleError, PlanError
from fedpath.files import read_bytes
from fedpath.models.blocks import cut, halves, last_modules
from fedpath.models.building import (
    Tensors,
    build_network,
    expected_normalisation,
    parse_weights,
    weights_of,
)
from fedpath.models.mammography.interface import StagedNetwork
from fedpath.plan.recipe import ModelSpec, NetworkSpec, Normalisation, Recipe
from fedpath.plan.schema import Plan
from fedpath.records import validated
from fedpath.terminal import log
from fedpath_server.registry import Registry

_HUB_PREFIX = "hf-hub:"
_SET_BY_THE_PLAN = ("img_size", "num_classes", "in_chans")
_MAX_TENSORS_NAMED = 20


def design(plan: Plan, *, download: bool = False) -> tuple[NetworkSpec, nn.Module]:
    """The plan's network, tried out, as sites will build it."""
    choice = plan.model
    architecture, arguments, published = _resolved(choice.architecture)
    fields = {
        "architecture": architecture,
        "arguments": dict([*arguments.items(), *choice.arguments.items()]),
        "blocks": choice.blocks,
        "recipe": plan.recipe,
        "normalisation": Normalisation(),
        "thresholds": plan.thresholds,
    }
    spec = validated(NetworkSpec, fields, choice.architecture, PlanError)
    torch.manual_seed(plan.seed)
    network = build_network(
        architecture, plan.recipe, spec.arguments, download=download, published=published
    )
    cut(network, choice.blocks)
    spec = spec.replace(
        trained=last_modules(network, choice.trained_blocks),
        normalisation=choice.normalisation or expected_normalisation(network),
    )
    _try_out(network, spec)
    return spec, network


def base_model(plan: Plan, registry: Registry, *, whole: bool = False) -> Model:
    """If `whole`, a file must fit in every tensor."""
    choice = plan.model
    log.info("Preparing the base model: %s, %s.", choice.architecture, choice.base)
    incumbent = registry.incumbent(plan.name)
    if incumbent and incumbent.spec.recipe.modality != plan.recipe.modality:
        raise PlanError(
            f"{plan.name} is a {incumbent.spec.recipe.modality} model, with which the gate could "
            f"not compare a {plan.recipe.modality} model. Give the plan another name."
        )
    spec, network = design(plan, download=choice.base == "pretrained")
    if choice.base == "champion":
        incumbent = registry.require_incumbent(plan.name)
        source = incumbent.title
        log.info("Starting from %s.", source)
        _load(network, parse_weights(registry.model(incumbent).weights)[0], source, spec, whole)
        spec = spec.replace(normalisation=choice.normalisation or incumbent.spec.normalisation)
    elif choice.base not in ("pretrained", "random"):
        weights = read_bytes(Path(choice.base), PlanError, MAX_WEIGHTS_MB)
        _load(network, _tensors(weights, choice.base), choice.base, spec, whole)

    tissue_spec, tissue_tensors = None, None
    if plan.recipe.tissue_model:
        card, screening = read_bundle(Path(plan.recipe.tissue_model))
        if card.spec.recipe.modality != "patch":
            raise PlanError(f"recipe.tissue_model must be a patch model, and {card.name} is not.")
        named = plan.recipe.naming_tissue_model(card.title)
        spec = spec.replace(recipe=named)
        tissue_spec = NetworkSpec(**card.spec.model_dump(include=set(NetworkSpec.model_fields)))
        tissue_tensors, _ = parse_weights(screening.weights)
    weights = weights_of(network.state_dict(), tissue_tensors)
    full = ModelSpec(**dict(spec), tissue_model=tissue_spec, weights_sha256=sha256(weights))
    return Model(full, weights)


def _resolved(architecture: str) -> tuple[str, Mapping[str, Any], Mapping[str, Any] | None]:
    """A hub's model as timm's own name and arguments, which is all that sites are told."""
    if not architecture.startswith(_HUB_PREFIX):
        return architecture, {}, None
    from timm.models import load_model_config_from_hf

    try:
        published, name, arguments = load_model_config_from_hf(
            architecture.removeprefix(_HUB_PREFIX)
        )
    except Exception as cause:  # timm and the hub's client raise many unrelated kinds
        raise PlanError(
            f"{architecture} cannot be fetched as a timm model: {cause!r:.400}\nCheck the name, "
            "and that its page names timm as its library. A gated model needs HF_TOKEN."
        ) from None
    return name, {k: v for k, v in arguments.items() if k not in _SET_BY_THE_PLAN}, published


def _try_out(network: nn.Module, spec: NetworkSpec) -> None:
    if isinstance(network, StagedNetwork):  # which takes any size that a recipe allows
        return
    (height, width), is_tiled = spec.recipe.shape, isinstance(spec.recipe, Recipe)
    patch = getattr(getattr(network, "patch_embed", None), "patch_size", (1,))[0]
    if side := next((side for side in (height, width) if side % patch), None):
        raise PlanError(
            f"{spec.architecture} would not see the edge of a {side} px tile. Set recipe."
            f"{'input_px' if is_tiled else 'size_px'} to a multiple of {patch}, such as "
            f"{side + -side % patch}."
        )
    tile = torch.linspace(-1, 1, 3 * height * width).view(1, 3, height, width)
    try:
        with torch.inference_mode():
            logits = network.eval()(tile)
            parts = halves(network, spec.trained) if spec.trained else None
            agrees = not parts or parts.trained(parts.frozen(tile)).allclose(logits, atol=1e-5)
    except (RuntimeError, AssertionError) as cause:
        raise PlanError(
            f"{spec.architecture} cannot take {height} x {width} px ({cause}). "
            f"Change recipe.{'tile_px' if is_tiled else 'size_px'}."
        ) from None
    if not agrees:
        raise PlanError(f"{spec.architecture} cannot be frozen there. Remove model.trained_blocks.")


def _tensors(weights: bytes, source: str) -> Tensors:
    try:
        return parse_weights(weights)[0]
    except BundleError:
        raise PlanError(
            f"{source} is not a safetensors file. Convert a PyTorch state dict with "
            "safetensors.torch.save_file."
        ) from None


def _load(network: nn.Module, given: Tensors, source: str, spec: NetworkSpec, whole: bool) -> None:
    """Unless `whole`, a timm classifier made for other classes is left out, as are cut blocks."""
    own = network.state_dict()
    heads = getattr(network, "pretrained_cfg", {}).get("classifier") or ()
    head = tuple(f"{name}." for name in ([heads] if isinstance(heads, str) else heads))
    fitting = {name: t for name, t in given.items() if name in own and own[name].shape == t.shape}
    names = own if spec.blocks and not whole else {**own, **given}
    unfit = [name for name in names if name not in fitting and (whole or not name.startswith(head))]
    if unfit:
        shapes = [{name: tuple(t.shape) for name, t in tensors.items()} for tensors in (given, own)]
        listed = "".join(
            f"\n  {name}: {shapes[0].get(name, 'missing')} in the file, and "
            f"{shapes[1].get(name, 'none')} in the network"
            for name in unfit[:_MAX_TENSORS_NAMED]
        )
        raise PlanError(
            f"{source} does not fit model.architecture with two classes: {len(unfit)} tensors are "
            f"missing, extra or of another shape. Name its architecture, or other weights.{listed}"
        )
    network.load_state_dict(fitting, strict=False)
