"""Aggregate figures: the only form in which a model's performance is shown or leaves a site."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from fedpath.plan.recipe import MetricName
from fedpath.plan.schema import FrocConvention
from fedpath.records import Record

ROC_GRID = (0, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1)
"""Shares of the negative cases called positive."""
FROC_GRID = (0.125, 0.25, 0.5, 1, 2, 4, 8)
"""False detections per slide."""
OPERATING_GRID = (0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95, 0.98, 0.99)
"""The probabilities among which the operating threshold is chosen."""
SIZES = ("negative", "micro", "macro")
STAGES = ("pN0", "pN0(i+)", "pN1mi", "pN1", "pN2")

Share = Annotated[float, Field(ge=0, le=1)]
Shares = Annotated[tuple[Share, ...], Field(max_length=len(ROC_GRID))]
Counts = Annotated[tuple[NonNegativeInt, ...], Field(max_length=len(STAGES))]
Table = Annotated[tuple[Counts, ...], Field(max_length=len(STAGES))]
"""A row for each true class, and a column for each called one."""

MeasureName = Literal[
    "auc",
    "froc",
    "patch_auc",
    "false_per_slide",
    "sensitivity",
    "specificity",
    "precision",
    "f1",
    "accuracy",
    "kappa",
]
TITLES: dict[MeasureName, str] = {
    "auc": "AUC",
    "froc": "FROC",
    "patch_auc": "Patch AUC",
    "false_per_slide": "False detections per negative slide",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "accuracy": "Accuracy",
    "kappa": "Kappa of pN stage",
}
OF_SLIDES: tuple[MeasureName, ...] = ("froc", "patch_auc", "false_per_slide", "kappa")


class Undefined(StrEnum):
    ONE_CLASS = "needs both positive and negative cases"
    NOT_LOCALISED = "needs slides whose tumour is fully outlined"
    NO_LESIONS = "no outlined lesion is larger than isolated tumour cells"
    NO_NEGATIVE_SLIDES = "no negative slide to count false detections on"
    NO_TILES = "needs a model's own heatmaps of slides with outlined tumour"
    NO_CALLS = "no case was called positive"
    NO_SIZES = "needs a model's own heatmaps, and outlines or a size for each positive slide"
    ONE_STAGE = "every patient has, and was given, the same stage"
    FEW_PATIENTS = "suppressed: fewer patients than the site's minimum"
    SMALL_CHANGE = "suppressed: too small a change of cohort since this model was last scored"
    SUBTRACTION = "suppressed: beside other figures, it would describe a few patients"
    NOT_ALLOWED = "suppressed: the site does not report on this column"


class Estimate(Record):
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


class Metric(Estimate):
    value: Share
    low: Share
    high: Share


class Confusion(Record):
    true_negatives: NonNegativeInt
    false_positives: NonNegativeInt
    false_negatives: NonNegativeInt
    true_positives: NonNegativeInt

    @property
    def table(self) -> Table:
        return (
            (self.true_negatives, self.false_positives),
            (self.false_negatives, self.true_positives),
        )


class Sweep(Record):
    """At each threshold of `OPERATING_GRID`."""

    sensitivity: Shares = Field(min_length=len(OPERATING_GRID), max_length=len(OPERATING_GRID))
    specificity: Shares = Field(min_length=len(OPERATING_GRID), max_length=len(OPERATING_GRID))


class Figures(Record):
    """One model on one cohort. A metric that is None has its reason beside it."""

    auc: Metric | None = None
    auc_reason: Undefined | None = None
    froc: Metric | None = None
    froc_reason: Undefined | None = None
    froc_convention: FrocConvention
    patch_auc: Metric | None = None
    patch_auc_reason: Undefined | None = None
    false_per_slide: Estimate | None = None
    false_per_slide_reason: Undefined | None = None
    sensitivity: Metric | None = None
    sensitivity_reason: Undefined | None = None
    specificity: Metric | None = None
    specificity_reason: Undefined | None = None
    precision: Metric | None = None
    precision_reason: Undefined | None = None
    f1: Metric | None = None
    f1_reason: Undefined | None = None
    accuracy: Metric | None = None
    accuracy_reason: Undefined | None = None
    kappa: Estimate | None = None
    kappa_reason: Undefined | None = None
    sizes: Table | None = None
    sizes_reason: Undefined | None = None
    stages: Table | None = None
    stages_reason: Undefined | None = None
    confusion: Confusion | None = None
    roc_curve: Shares | None = Field(None, min_length=len(ROC_GRID))
    froc_curve: Shares | None = Field(None, min_length=len(FROC_GRID), max_length=len(FROC_GRID))
    cases: NonNegativeInt | None = None
    positive_patients: NonNegativeInt | None = None
    negative_patients: NonNegativeInt | None = None
    lesion_patients: NonNegativeInt | None = None
    lesions: NonNegativeInt | None = None
    false_positives: NonNegativeInt | None = None

    @property
    def patients(self) -> int:
        return (self.positive_patients or 0) + (self.negative_patients or 0)

    def metric(self, name: MeasureName) -> Estimate | None:
        estimate: Estimate | None = getattr(self, name)
        return estimate

    def reason(self, name: MeasureName) -> Undefined | None:
        reason: Undefined | None = getattr(self, f"{name}_reason")
        return reason

    def summary(self) -> str:
        auc = f"AUC {self.auc or self.auc_reason}"
        return f"{auc}, {self.froc_convention} FROC {self.froc}" if self.froc else auc

    def tables(self) -> list[tuple[str, tuple[str, ...], Table]]:
        """Those that it has, each with its title and classes."""
        every = [
            ("Cases", ("negative", "positive"), self.confusion and self.confusion.table),
            ("Slides", SIZES, self.sizes),
            ("Patients", STAGES, self.stages),
        ]
        return [(title, names, table) for title, names, table in every if table]

    def without(self, fields: Iterable[str], reason: Undefined) -> Self:
        emptied = dict.fromkeys(fields)
        reasons = {f"{name}_reason" for name in emptied} & type(self).model_fields.keys()
        return self.replace(**emptied | dict.fromkeys(reasons, reason))


class Comparison(Record):
    """Several models on the same cases, the candidate first."""

    figures: tuple[Figures, ...]
    paired_variances: tuple[dict[MetricName, NonNegativeFloat], ...]
    """For each later model, the bootstrap variance of the candidate's lead over it."""
    p_values: dict[MetricName, Share] = Field(default_factory=dict)
    """From permutation tests of the candidate against the second model."""

    def of_first(self) -> Self:
        return type(self)(figures=self.figures[:1], paired_variances=())


class SubgroupFigures(Record):
    comparison: Comparison
    widened: bool = False
    """It includes a few other patients, whose figures could otherwise be had by subtraction."""
    p_values: dict[MetricName, Share] = Field(default_factory=dict)
    """From permutation tests of the first model here against the site's other cases."""
