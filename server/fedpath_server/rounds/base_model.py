"""The weights that a run starts from. Only the coordinator ever downloads any."""

from pathlib import Path

import torch
from torch import nn

from fedpath.bundle import MAX_WEIGHTS_MB, Model, read_bundle, sha256
from fedpath.errors import BundleError, PlanError
from fedpath.files import read_bytes
from fedpath.models.building import build_network, expected_normalisation, parse_weights, weights_of
from fedpath.plan.recipe import ModelSpec, NetworkSpec
from fedpath.plan.schema import Plan
from fedpath.terminal import log
from fedpath_server.registry import Registry


def base_model(plan: Plan, registry: Registry) -> tuple[Model, tuple[str, ...]]:
    """With the sites that are known to have trained it."""
    choice, side = plan.model, plan.recipe.tile_px
    log.info("Preparing the base model: %s, %s.", choice.architecture, choice.base)
    torch.manual_seed(plan.seed)
    network = build_network(choice.architecture, side, download=choice.base == "pretrained")
    normalisation = expected_normalisation(network)
    trained_at: tuple[str, ...] = ()
    if choice.base == "champion":
        if (champion := registry.champion(plan.name)) is None:
            raise PlanError(f"{plan.name} has no champion to start from. Change model.base.")
        _load(network, registry.model(champion).weights, f"The champion of {plan.name}")
        normalisation, trained_at = champion.spec.normalisation, champion.lineage.training_sites
    elif choice.base not in ("pretrained", "random"):
        _load(network, read_bytes(Path(choice.base), PlanError, MAX_WEIGHTS_MB), choice.base)
    try:
        with torch.inference_mode():
            network.eval()(torch.zeros(1, 3, side, side))
    except (RuntimeError, AssertionError) as cause:
        raise PlanError(
            f"{choice.architecture} cannot take {side} px tiles ({cause}). Change recipe.tile_px."
        ) from None
    recipe, tissue_spec, tissue_tensors = plan.recipe, None, None
    if recipe.tissue_model:
        card, screening = read_bundle(Path(recipe.tissue_model))
        if card.spec.recipe.modality != "patch":
            raise PlanError(f"recipe.tissue_model must be a patch model, and {card.name} is not.")
        recipe = recipe.replace(tissue_model=f"{card.name} version {card.version}")
        tissue_spec = NetworkSpec(**card.spec.model_dump(include=set(NetworkSpec.model_fields)))
        tissue_tensors, _ = parse_weights(screening.weights)
    weights = weights_of(network, tissue_tensors)
    spec = ModelSpec(
        architecture=choice.architecture,
        recipe=recipe,
        tissue_model=tissue_spec,
        normalisation=choice.normalisation or normalisation,
        thresholds=plan.thresholds,
        weights_sha256=sha256(weights),
    )
    return Model(spec, weights), trained_at


def _load(network: nn.Module, weights: bytes, source: str) -> None:
    """Every tensor must fit, except a timm classifier that was made for other classes."""
    try:
        given, _ = parse_weights(weights)
    except BundleError:
        raise PlanError(f"{source} is not a safetensors file. Convert it to one.") from None
    own = network.state_dict()
    heads = getattr(network, "pretrained_cfg", {}).get("classifier") or ()
    head = tuple(f"{name}." for name in ([heads] if isinstance(heads, str) else heads))
    fitting = {name: t for name, t in given.items() if name in own and own[name].shape == t.shape}
    unfit = [name for name in {**own, **given} if name not in fitting and not name.startswith(head)]
    if unfit:
        raise PlanError(
            f"{source} does not fit model.architecture: {len(unfit)} tensors are missing, extra "
            f"or of another shape, such as {', '.join(unfit[:3])}."
        )
    network.load_state_dict(fitting, strict=False)
