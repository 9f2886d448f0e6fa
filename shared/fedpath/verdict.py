"""The gate's answer, and the scope that a pass shows, as they are stored in a bundle."""

from statistics import NormalDist
from typing import Literal

from pydantic import AwareDatetime, Field

from fedpath.appearance import Appearance
from fedpath.metrics.figures import Estimate, Figures
from fedpath.metrics.significance import Test
from fedpath.plan.recipe import MetricName
from fedpath.plan.schema import GateRules
from fedpath.records import Record, Sha256

Answer = Literal["pass", "fail", "insufficient"]
RuleKind = Literal["evidence", "floor", "rival", "false detections", "drop", "site", "subgroup"]
GroupKind = Literal["pooled", "site", "subgroup"]


class Ruling(Record):
    kind: RuleKind = "evidence"
    rule: str
    answer: Answer
    detail: str
    more_patients: int | None = None
    """About how many would settle it, where patients are what it lacks."""


class Contrast(Record):
    """The candidate beside a rival, on one metric in one group of held-out patients."""

    kind: GroupKind
    group: str
    metric: MetricName
    candidate: Estimate
    rival: Estimate
    standard_error: float
    """Of the lead."""
    sensitivity: Estimate | None = None
    specificity: Estimate | None = None
    """These two are the candidate's, at its operating threshold, and go with AUC."""
    positive_patients: int
    negative_patients: int

    @property
    def lead(self) -> float:
        return self.candidate.value - self.rival.value

    @property
    def patients(self) -> int:
        return self.positive_patients + self.negative_patients

    def bounds(self, confidence: float) -> tuple[float, float]:
        """Of the lead, each one-sided."""
        reach = NormalDist().inv_cdf(confidence) * self.standard_error
        return self.lead - reach, self.lead + reach


class SubgroupEvidence(Record):
    candidate: Figures
    incumbent: Figures
    widened: bool


class SiteEvidence(Record):
    candidate: Figures
    incumbent: Figures
    set_aside: int = 0
    held_back: int = 0
    arithmetic: str | None = None
    appearance: Appearance | None = None
    subgroups: dict[str, SubgroupEvidence] = Field(default_factory=dict)


class Verdict(Record):
    """Holds only for these weights, measured against that incumbent."""

    verdict: Answer
    weights_sha256: Sha256
    incumbent_version: int | None
    """None when there was no champion, and the run's base model stood in."""
    incumbent_sha256: Sha256
    rules: GateRules = GateRules()
    rulings: tuple[Ruling, ...]
    more_patients: int | None = None
    sites: dict[str, SiteEvidence]
    contrasts: tuple[Contrast, ...] = ()
    """With the incumbent."""
    tests: tuple[Test, ...] = ()
    judges: tuple[str, ...] = ()
    """Every site that has ever answered on this candidate."""
    decided_at: AwareDatetime


class Scope(Record):
    """Where a model that passed reached the floors, on as many patients as the gate asks for."""

    sites: tuple[str, ...]
    subgroups: tuple[str, ...]
    not_shown: tuple[str, ...]
    """The other held-out sites and named subgroups."""
    patients: int

    def __str__(self) -> str:
        shown = "; ".join([*(f"site {site}" for site in self.sites), *self.subgroups])
        said = f"Shown on {self.patients} held-out patients, to work in: {shown or 'no one site'}."
        return f"{said} Not shown for: {'; '.join(self.not_shown)}." if self.not_shown else said
