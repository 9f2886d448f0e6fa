"""Aggregate figures: the only form in which a model's performance is shown or leaves a site."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from fedpath.plan.recipe import MetricName
from fedpath.plan.schema import FrocConvention
from fedpath.records import Record

Share = Annotated[float, Field(ge=0, le=1)]


class Undefined(StrEnum):
    ONE_CLASS = "needs both positive and negative cases"
    NOT_LOCALISED = "needs slides whose tumour is fully outlined"
    NO_LESIONS = "no outlined lesion is larger than isolated tumour cells"
    NO_NEGATIVE_SLIDES = "no negative slide to count false detections on"
    FEW_PATIENTS = "suppressed: fewer patients than the site's minimum"
    SMALL_CHANGE = "suppressed: too small a change of cohort since this model was last scored"


class Metric(Record):
    """An estimate with its 95% interval."""

    value: Share
    low: Share
    high: Share

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


class Figures(Record):
    """One model on one cohort. A metric that is None has its reason beside it."""

    auc: Metric | None = None
    auc_reason: Undefined | None = None
    froc: Metric | None = None
    froc_reason: Undefined | None = None
    froc_convention: FrocConvention
    cases: NonNegativeInt | None = None
    positive_patients: NonNegativeInt | None = None
    negative_patients: NonNegativeInt | None = None
    lesion_patients: NonNegativeInt | None = None
    lesions: NonNegativeInt | None = None
    false_positives: NonNegativeInt | None = None

    @property
    def patients(self) -> int:
        return (self.positive_patients or 0) + (self.negative_patients or 0)

    def metric(self, name: MetricName) -> Metric | None:
        return self.auc if name == "auc" else self.froc

    def summary(self) -> str:
        auc = f"AUC {self.auc or self.auc_reason}"
        return f"{auc}, FROC {self.froc}" if self.froc else auc

    def reason(self, name: MetricName) -> Undefined | None:
        return self.auc_reason if name == "auc" else self.froc_reason


class Comparison(Record):
    """Several models on the same cases, the candidate first."""

    figures: tuple[Figures, ...]
    paired_variances: tuple[dict[MetricName, NonNegativeFloat], ...]
    """For each later model, the bootstrap variance of the candidate's lead over it."""
