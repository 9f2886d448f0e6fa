"""What a comparison is made of: variants of a plan, baselines, repeats and folds."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field

from fedpath.errors import PlanError
from fedpath.plan.loading import with_files
from fedpath.plan.schema import Plan
from fedpath.plan.training import MAX_FOLDS, Aggregation
from fedpath.records import Record, Stored, read_toml, validated

AS_PLANNED = "as planned"
POOLED = "pooled"
MAX_VARIANTS = 100
_QUOTING = 'A name with a space or a dot needs quotes, as in ["rate 0.01"].'

Kind = Literal["federated", "pooled", "local"]


class _VariantsFile(Stored):
    """Each table is a variant: its name, and the keys of the plan that it changes."""

    model_config = ConfigDict(extra="allow")


class Study(Record):
    plan: Plan
    variants: dict[str, Plan]
    repeats: Annotated[int, Field(ge=1, le=100)]
    folds: Annotated[int, Field(ge=2, le=MAX_FOLDS)] | None
    baselines: bool

    def is_like(self, other: "Study") -> bool:
        """Whether `other` goes on with it: it may add trials, and wait differently for sites."""
        plan = self.plan.replace(participation=other.plan.participation)
        return (plan, self.folds) == (other.plan, other.folds)


@dataclass(frozen=True)
class Arm:
    """One row of the ranking."""

    name: str
    kind: Kind
    plan: Plan
    only_at: str | None = None
    may_be_best: bool = True


def read_variants(path: Path, plan: Plan) -> dict[str, Plan]:
    try:
        tables = read_toml(_VariantsFile, path, PlanError).model_extra or {}
    except PlanError as error:
        raise PlanError(f"{error} {_QUOTING}" if path.is_file() else str(error)) from None
    if not 0 < len(tables) <= MAX_VARIANTS:
        raise PlanError(f"{path} needs 1 to {MAX_VARIANTS} tables, such as [with-clahe].")
    variants = {}
    for name, changes in tables.items():
        if name in Plan.model_fields or not isinstance(changes, dict):
            raise PlanError(
                f"{path}: `{name}` stands where a variant's name should. Write a name of your own "
                "in brackets, and under it changes such as `training.rounds = 10`."
            )
        if name in (AS_PLANNED, POOLED) or name.startswith("only ") or not name.isprintable():
            raise PlanError(f"{path}: {name!r} cannot name a variant. Choose another name.")
        if unknown := changes.keys() - Plan.model_fields.keys():
            raise PlanError(
                f"{path}, variant {name}: a plan has no section `{min(unknown)}`. Write keys in "
                f"full, as in `training.rounds`. {_QUOTING}"
            )
        if fixed := changes.keys() & {"name", "evaluation"}:
            raise PlanError(
                f"{path}: variants share the plan's {min(fixed)}. Remove it from {name}."
            )
        merged = _merged(plan.model_dump(exclude_defaults=True), changes)
        variant = with_files(validated(Plan, merged, f"{path}, variant {name}", PlanError), path)
        if variant.recipe.modality != plan.recipe.modality:
            raise PlanError(f"{path}: variants share the plan's modality. Remove it from {name}.")
        if (variant.cohort.folds, variant.cohort.fold) != (plan.cohort.folds, plan.cohort.fold):
            raise PlanError(f"{path}: {name} would be validated on other cases. Use --folds.")
        variants[name] = variant
    return variants


def _merged(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Another architecture or method drops the settings that belonged to the old one."""
    owned = {
        "architecture": ("arguments", "blocks", "normalisation"),
        "method": ("proximal_mu", "momentum", "trim_share"),
    }
    merged = dict(settings)
    for key in owned.keys() & changes.keys():
        if changes[key] != settings.get(key):
            merged = {name: value for name, value in merged.items() if name not in owned[key]}
    for key, value in changes.items():
        old = merged.get(key)
        if value is False and key != "clahe" and old is not None and not isinstance(old, bool):
            del merged[key]  # TOML has no null
        elif isinstance(value, dict) and isinstance(old, dict) and key != "subgroup":
            merged[key] = _merged(old, value)
        else:
            merged[key] = value
    return merged


def arms(study: Study, sites: Sequence[str], pooled_site: str | None) -> list[Arm]:
    plans = {AS_PLANNED: study.plan, **study.variants}
    usual = study.plan.cohort.validate_concordance

    def is_rival(plan: Plan) -> bool:
        return plan.training.rounds > 0 and plan.cohort.validate_concordance == usual

    found = [
        Arm(name, "federated", plan, may_be_best=is_rival(plan)) for name, plan in plans.items()
    ]
    if not study.baselines:
        return found
    # One site has nothing to aggregate, and would overshoot with the server's momentum.
    alone = study.plan.replace(aggregation=Aggregation())
    if pooled_site:
        all_tiles = min(alone.training.max_tiles * len(sites), 10_000_000)
        together = alone.replace(training=alone.training.replace(max_tiles=all_tiles))
        found.append(Arm(POOLED, "pooled", together, pooled_site))
    return found + [Arm(f"only {site}", "local", alone, site) for site in sites]


def repetitions(study: Study, arm: Arm, repeat: int) -> Iterator[tuple[str, Plan]]:
    """The titles and plans of an arm's runs in one repeat."""
    plan = arm.plan.replace(seed=(arm.plan.seed + repeat) % 2**32)
    title = f"{arm.name}, seed {plan.seed}"
    if study.folds is None:
        yield title, plan
    for fold in range(1, (study.folds or 0) + 1):
        cohort = plan.cohort.replace(folds=study.folds, fold=fold)
        yield f"{title}, fold {fold}", plan.replace(cohort=cohort)
