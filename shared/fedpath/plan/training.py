"""The sections of a plan that say how a model is trained."""

from itertools import accumulate
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from fedpath.plan.mammography import STAGES, Band
from fedpath.records import Record

MAX_FOLDS = 20

Weight = Annotated[float, Field(gt=0, le=1e6)]
Word = Annotated[str, Field(min_length=1, max_length=128)]


class CohortChoice(Record):
    """Which of a site's patients train, and which validate. Test patients never do either."""

    train_share: float = Field(1, gt=0, le=1)
    """Of the training patients in each class."""
    folds: int | None = Field(None, ge=2, le=MAX_FOLDS)
    fold: int | None = Field(None, ge=1)
    """The one that validates, while the others train."""
    train_concordance: Band | None = None
    validate_concordance: Band | None = None
    """Positive patients count only if their readers agree at least this well."""

    @model_validator(mode="after")
    def _names_a_fold(self) -> Self:
        if (self.folds or self.fold) and not (self.folds and 0 < (self.fold or 0) <= self.folds):
            raise ValueError("give both folds and a fold from 1 to that number")
        return self


class Augmentation(Record):
    """Each figure is the largest random change; 0 switches it off."""

    flips: bool = True
    """The eight flips and quarter turns."""
    scale: float = Field(0, ge=0, le=0.5)
    stain: float = Field(0, ge=0, lt=1)
    """Of the amounts of haematoxylin and eosin."""
    hue: float = Field(0.05, ge=0, le=0.5)
    saturation: float = Field(0.25, ge=0, lt=1)
    brightness: float = Field(0.25, ge=0, lt=1)
    contrast: float = Field(0.25, ge=0, lt=1)
    noise: float = Field(0, ge=0, le=0.5)
    """A standard deviation, where white is 1."""
    blur_sigma_px: float = Field(0, ge=0, le=8)


class ClassWeights(Record):
    normal: Weight = 1
    tumour: Weight = 1


class Training(Record):
    rounds: int = Field(5, ge=0, le=10_000)
    """With none, a comparison validates the base model as it is."""
    stages: dict[Word, Annotated[float, Field(ge=0, le=1e6)]] = Field(
        default_factory=dict, max_length=8
    )
    """Their shares of the rounds, for a network that trains in stages; by default its own."""
    tiles_per_case: float = Field(1, gt=0, le=1_000_000)
    """Each round a site trains on this many tiles times its number of training cases."""
    max_tiles: int = Field(262_144, ge=2, le=10_000_000)
    """The most that one site trains on in a round."""
    draws: int = Field(1, ge=1)
    """With a frozen backbone, tiles repeat after this many rounds, so their features are reused."""
    slide_labels: bool = False
    """All the tissue of a positive slide without outlines is taken as tumour."""
    tumour_share: float = Field(0.5, gt=0, lt=1)
    class_weights: ClassWeights = ClassWeights()
    batch_size: int = Field(32, ge=2, le=4096)
    optimiser: Literal["adamw", "adam", "sgd", "rmsprop"] = "adamw"
    learning_rate: float = Field(1e-3, gt=0, le=1)
    weight_decay: float = Field(0.01, ge=0, le=1)
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    plateau_patience: int = Field(4, ge=1)
    """After this many validations without a new best, `plateau` cuts the rate."""
    plateau_factor: float = Field(0.1, gt=0, lt=1)
    stopping_patience: int | None = Field(None, ge=1)
    """After this many validations without a new best, the run ends."""
    validate_every_rounds: int = Field(1, ge=1)
    batch_norm: Literal["average", "settle", "frozen"] = "average"
    """Whether sites use the shared statistics never, in the run's last fifth, or always."""
    augmentation: Augmentation = Augmentation()

    def stages_of(self, architecture: str) -> dict[str, float]:
        own = STAGES.get(architecture, {})
        return {name: share for name in own if (share := (self.stages or own).get(name))}

    def stage(self, round_number: int, architecture: str) -> str | None:
        """Each has one round, and its share of the others."""
        shares = self.stages_of(architecture)
        spare = (self.rounds - len(shares)) / (sum(shares.values()) or 1)
        ends = (n + round(spare * s) for n, s in enumerate(accumulate(shares.values()), start=1))
        return next((s for s, end in zip(shares, ends, strict=True) if round_number <= end), None)

    def freezes_statistics(self, round_number: int) -> bool:
        late = 5 * (round_number - 1) >= 4 * self.rounds
        return self.batch_norm == "frozen" or (self.batch_norm == "settle" and late)


class Mining(Record):
    enabled: bool = True
    first_round: int = Field(2, ge=1)
    every_rounds: int = Field(1, ge=1)
    max_tiles: int = Field(1_000_000, ge=1)
    """A site stops mining after the case with which it has scored this many tiles."""
    share: float = Field(0.25, gt=0, lt=1)
    """The most of the normal samples that may come from mined regions."""
    probability: float | None = Field(None, gt=0, lt=1)
    min_diameter_um: float | None = Field(None, ge=0)
    """These two stand in for the plan's thresholds while mining."""
    subgroup: dict[Word, Word] = Field(default_factory=dict, max_length=8)
    """Only cases with these values in these columns of the manifest are mined."""

    @field_validator("subgroup", mode="before")
    @classmethod
    def _columns_and_words(cls, value: object) -> object:
        if not isinstance(value, dict) or not all(isinstance(v, str) for v in value.values()):
            raise ValueError('give a column and a quoted word, as { procedure = "axillary" }')
        return value

    def is_due(self, round_number: int) -> bool:
        since = round_number - self.first_round
        return self.enabled and since >= 0 and since % self.every_rounds == 0


class Aggregation(Record):
    method: Literal["fedavg", "fedprox", "momentum", "trimmed-mean"] = "fedavg"
    site_weights: Literal["proportional", "equal"] | dict[Word, Weight] = "proportional"
    proximal_mu: float = Field(0.01, gt=0, le=100)
    momentum: float = Field(0.6, gt=0, lt=1)
    trim_share: float = Field(0.2, gt=0, lt=0.5)
    """Of the sites, dropped at each end for each number; at least one."""

    @field_validator("site_weights", mode="before")
    @classmethod
    def _known_weighting(cls, value: object) -> object:
        numbers = value.values() if isinstance(value, dict) else [None]
        chosen = all(isinstance(number, int | float) and number > 0 for number in numbers)
        if not chosen and value not in ("proportional", "equal"):
            raise ValueError(
                'use "proportional", "equal", or a table of numbers above 0, as { a = 2, b = 1 }'
            )
        return value

    @model_validator(mode="after")
    def _all_in_use(self) -> Self:
        owners = {"proximal_mu": "fedprox", "momentum": "momentum", "trim_share": "trimmed-mean"}
        for key, method in owners.items():
            if (
                self.method != method
                and getattr(self, key) != Aggregation.model_fields[key].default
            ):
                raise ValueError(f'{key} has no effect unless method = "{method}"; set that too')
        if self.method == "trimmed-mean" and isinstance(self.site_weights, dict):
            raise ValueError("a trimmed mean counts every site alike; remove site_weights")
        return self
