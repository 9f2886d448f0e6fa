"""Finding a plan by its file or by the name of a preset."""

from pathlib import Path

from fedpath.bundle import read_card
from fedpath.errors import PlanError
from fedpath.plan.schema import Plan
from fedpath.records import read_toml

_PRESETS = Path(__file__).with_name("presets")
_NAMED_BASES = ("pretrained", "random", "champion")


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.toml"))


def plan_file(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if source in preset_names():
        return _PRESETS / f"{source}.toml"
    raise PlanError(
        f"{source!r} is neither a plan file nor a preset. Presets: {', '.join(preset_names())}."
    )


def load_plan(source: str) -> Plan:
    path = plan_file(source)
    plan = read_toml(Plan, path, PlanError)
    if not plan.training.rounds:
        raise PlanError(
            f"{path}: training.rounds = 0 is only for a variant in `server compare`. To register "
            "weights as they are, use `server import`."
        )
    return with_files(plan, path)


def with_files(plan: Plan, path: Path) -> Plan:
    """Finds the files that a plan names, relative to the file that it came from."""
    if plan.recipe.tissue_model:
        bundle = (path.parent / plan.recipe.tissue_model).resolve()
        read_card(bundle)
        plan = plan.replace(recipe=plan.recipe.naming_tissue_model(str(bundle)))
    if plan.model.base in _NAMED_BASES:
        return plan
    weights = (path.parent / plan.model.base).resolve()
    if not weights.is_file():
        raise PlanError(
            f"{path}: model.base = {plan.model.base!r} is not a file. "
            f"Give a safetensors file, or one of: {', '.join(_NAMED_BASES)}."
        )
    return plan.replace(model=plan.model.replace(base=str(weights)))
