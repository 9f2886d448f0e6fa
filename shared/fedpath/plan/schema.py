"""The sections of a plan."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from fedpath.plan.recipe import (
    UNPADDED_GEOMETRY,
    Architecture,
    Normalisation,
    Recipe,
    Thresholds,
    check_geometry,
)
from fedpath.records import Record, Stored

ModelName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
FrocConvention = Literal["negative-slides", "camelyon16"]


class BaseModelChoice(Record):
    architecture: Architecture
    """A timm name, `densenet-valid`, `patch-cnn` or `tissue-cnn`."""
    base: str = "pretrained"
    """`pretrained`, `random`, `champion`, or a safetensors file relative to the plan."""
    normalisation: Normalisation | None = None
    """By default, the one that the architecture's pretrained weights expect."""


class Augmentation(Record):
    """Each figure is the largest random change; 0 switches it off."""

    flips: bool = True
    """The eight flips and quarter turns."""
    hue: float = Field(0.05, ge=0, le=0.5)
    saturation: float = Field(0.25, ge=0, lt=1)
    brightness: float = Field(0.25, ge=0, lt=1)
    contrast: float = Field(0.25, ge=0, lt=1)
    blur_sigma_px: float = Field(0, ge=0, le=8)


class Training(Record):
    rounds: int = Field(5, ge=1, le=10_000)
    tiles_per_case: float = Field(1, gt=0, le=1_000_000)
    """Each round a site trains on this many tiles times its number of training cases."""
    max_tiles: int = Field(262_144, ge=2, le=10_000_000)
    """The most that one site trains on in a round."""
    slide_labels: bool = False
    """All the tissue of a positive slide without outlines is taken as tumour."""
    tumour_share: float = Field(0.5, gt=0, lt=1)
    batch_size: int = Field(32, ge=2, le=4096)
    learning_rate: float = Field(1e-3, gt=0, le=1)
    """AdamW's peak rate, which falls along a half cosine over the whole run."""
    weight_decay: float = Field(0.01, ge=0, le=1)
    augmentation: Augmentation = Augmentation()


class Mining(Record):
    enabled: bool = True
    first_round: int = Field(2, ge=1)
    every_rounds: int = Field(1, ge=1)
    max_tiles: int = Field(1_000_000, ge=1)
    """A site stops mining after the case with which it has scored this many tiles."""
    share: float = Field(0.25, gt=0, lt=1)
    """The most of the normal samples that may come from mined regions."""

    def is_due(self, round_number: int) -> bool:
        since = round_number - self.first_round
        return self.enabled and since >= 0 and since % self.every_rounds == 0


class Participation(Record):
    quorum: int | None = Field(None, ge=1)
    """Training sites needed for a round to count; by default all."""
    deadline_minutes: float = Field(24 * 60, gt=0, le=30 * 24 * 60)
    """How long the coordinator waits for the answers to one task."""


class Evaluation(Record):
    froc: FrocConvention = "negative-slides"
    bootstrap_samples: int = Field(10_000, ge=200, le=100_000)


class GateRules(Record):
    min_positive_patients: int = Field(10, ge=1)
    min_negative_patients: int = Field(10, ge=1)
    max_set_aside_share: float = Field(0.05, ge=0, lt=1)
    require_froc: bool = True
    """Of a slide model. Held-out sites without outlines can give only AUC."""
    auc_floor: float = Field(0.80, ge=0, le=1)
    froc_floor: float = Field(0.50, ge=0, le=1)
    auc_margin: float = Field(0.05, gt=0, lt=1)
    froc_margin: float = Field(0.10, gt=0, lt=1)
    confidence: float = Field(0.95, gt=0.5, lt=1)
    """One-sided."""


class Plan(Stored):
    name: ModelName
    """The registered model to which the run adds a version."""
    seed: int = Field(0, ge=0, lt=2**32)
    model: BaseModelChoice
    recipe: Recipe
    thresholds: Thresholds = Thresholds()
    training: Training = Training()
    mining: Mining = Mining()
    participation: Participation = Participation()
    evaluation: Evaluation = Evaluation()
    gate: GateRules = GateRules()

    @model_validator(mode="after")
    def _fits(self) -> Self:
        check_geometry(self.model.architecture, self.recipe)
        if self.model.architecture in UNPADDED_GEOMETRY and self.model.base == "pretrained":
            raise ValueError(
                f'{self.model.architecture} has no pretrained weights; set model.base = "random"'
            )
        if self.recipe.tissue_model and self.recipe.modality != "slide":
            raise ValueError("recipe.tissue_model screens slides; remove it from a patch plan")
        return self
