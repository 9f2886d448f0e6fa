"""A plan and its sections."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedpath.errors import PlanError
from fedpath.plan.mammography import FOUR_VIEW, STAGES
from fedpath.plan.recipe import (
    UNPADDED_GEOMETRY,
    AnyRecipe,
    Arguments,
    MetricName,
    Normalisation,
    Thresholds,
    check_geometry,
)
from fedpath.plan.subgroups import Subgroups, typed_subgroups
from fedpath.plan.training import Aggregation, CohortChoice, Mining, Training
from fedpath.records import Record, Stored, validated

ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
FrocConvention = Literal["negative-slides", "camelyon16"]


class BaseModelChoice(Record):
    architecture: str = Field(pattern=r"^(hf-hub:[\w.-]+/)?[A-Za-z0-9][A-Za-z0-9_.@-]{0,127}$")
    """A timm name, `hf-hub:OWNER/NAME`, or one of fedpath's own networks."""
    base: str = "pretrained"
    """`pretrained`, `random`, `champion`, or a safetensors file relative to the plan."""
    arguments: Arguments = Field(default_factory=dict)
    """For timm, where a model's publisher says that it needs them."""
    blocks: int | None = Field(None, ge=1, strict=True)
    """Keep only this many of the network's blocks."""
    trained_blocks: int | None = Field(None, ge=0, strict=True)
    """Freeze all but the head and this many last blocks. By default everything trains."""
    normalisation: Normalisation | None = None
    """By default, the one that the architecture's pretrained weights expect."""


class Participation(Record):
    quorum: int | None = Field(None, ge=1)
    """Training sites needed for a round to count; by default all."""
    deadline_minutes: float = Field(24 * 60, gt=0, le=30 * 24 * 60)
    """How long the coordinator waits for the answers to one task."""
    grace_minutes: float = Field(15, ge=0)
    """With a quorum in hand, how long it waits for a site of which nothing is heard."""


class Evaluation(Record):
    froc: FrocConvention = "negative-slides"
    bootstrap_samples: int = Field(10_000, ge=200, le=100_000)
    permutations: int = Field(10_000, ge=200, le=100_000)
    min_sensitivity: float = Field(0.9, ge=0, le=1)
    """That the operating threshold must reach on validation."""
    subgroups: Subgroups = Field(default_factory=dict)

    def with_typed_subgroups(self, options: Sequence[str] | None) -> Self:
        if not options:
            return self
        fields = dict(self) | {"subgroups": typed_subgroups(options)}
        return validated(type(self), fields, "--subgroup", PlanError)


class GateRules(Record):
    min_positive_patients: int = Field(10, ge=1)
    min_negative_patients: int = Field(10, ge=1)
    max_set_aside_share: float = Field(0.05, ge=0, lt=1)
    require_froc: bool = True
    """Of a slide model. Held-out sites without outlines can give only AUC."""
    require_subgroups: bool = True
    """Otherwise a subgroup on which no site can report is only left out of the scope."""
    auc_floor: float = Field(0.80, ge=0, le=1)
    froc_floor: float = Field(0.50, ge=0, le=1)
    sensitivity_floor: float = Field(0.50, ge=0, le=1)
    max_false_detections: float = Field(2, ge=0)
    """For each negative slide."""
    specificity_floor: float = Field(0.50, ge=0, le=1)
    """For the scope, and in that limit's place where there are no slides."""
    auc_margin: float = Field(0.05, gt=0, lt=1)
    froc_margin: float = Field(0.10, gt=0, lt=1)
    max_auc_drop: float = Field(0.15, ge=0, le=1)
    max_froc_drop: float = Field(0.25, ge=0, le=1)
    """These two from the training sites' validation to the held-out sites."""
    confidence: float = Field(0.95, gt=0.5, lt=1)
    """One-sided."""

    def metrics(self, recipe: AnyRecipe) -> list[MetricName]:
        return [name for name in recipe.metrics if name == "auc" or self.require_froc]

    def floor(self, name: MetricName) -> float:
        return self.auc_floor if name == "auc" else self.froc_floor

    def margin(self, name: MetricName) -> float:
        return self.auc_margin if name == "auc" else self.froc_margin

    def max_drop(self, name: MetricName) -> float:
        return self.max_auc_drop if name == "auc" else self.max_froc_drop


class Plan(Stored):
    name: ModelName
    """The registered model to which the run adds a version."""
    seed: int = Field(0, ge=0, lt=2**32)
    model: BaseModelChoice
    recipe: AnyRecipe
    thresholds: Thresholds = Thresholds()
    cohort: CohortChoice = CohortChoice()
    training: Training = Training()
    mining: Mining = Mining()
    aggregation: Aggregation = Aggregation()
    participation: Participation = Participation()
    evaluation: Evaluation = Evaluation()
    gate: GateRules = GateRules()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_geometry(self.model.architecture, self.recipe)
        name, training = self.model.architecture, self.training
        if name in (*UNPADDED_GEOMETRY, FOUR_VIEW) and self.model.base == "pretrained":
            raise ValueError(f'{name} has no pretrained weights; set model.base = "random"')
        if name in STAGES and (self.model.blocks or self.model.trained_blocks is not None):
            raise ValueError(f"{name} trains whole; remove model.blocks and model.trained_blocks")
        stages, known = training.stages_of(name), STAGES.get(name, {})
        if training.stages and not (stages and training.stages.keys() <= known.keys()):
            raise ValueError(
                f"the stages of {name} are: {', '.join(known) or 'none'}; correct training.stages"
            )
        if 0 < training.rounds < len(stages):
            raise ValueError(f"{name} trains in {len(stages)} stages; raise training.rounds")
        if self.model.trained_blocks is not None and self.model.base == "random":
            raise ValueError("model.trained_blocks would freeze random weights; change model.base")
        if self.mining.subgroup and self.mining.first_round > self.training.rounds:
            raise ValueError("the run would end before it mines; lower mining.first_round")
        if self.recipe.tissue_model and self.recipe.modality != "slide":
            raise ValueError("recipe.tissue_model screens slides; remove it from a patch plan")
        return self

    def validates(self, round_number: int) -> bool:
        """Only in the last stage, before which the network is not yet whole."""
        training, name = self.training, self.model.architecture
        is_whole = training.stage(round_number, name) == training.stage(training.rounds, name)
        is_due = round_number % training.validate_every_rounds == 0
        return round_number >= training.rounds or (is_whole and is_due)

    def as_shared(self) -> Self:
        """As sites see and approve it: without the hub's paths, or how long the hub will wait."""
        tissue_model = self.recipe.tissue_model and PurePath(self.recipe.tissue_model).name
        return self.replace(
            model=self.model.replace(base=PurePath(self.model.base).name),
            recipe=self.recipe.naming_tissue_model(tissue_model),
            participation=Participation(),
        )

    @property
    def hash(self) -> str:
        """By which sites approve it."""
        return self.as_shared().digest()[:32]
