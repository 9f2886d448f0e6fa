"""All that a site may send in answer to a task. It holds no text but the hub's own."""

from enum import StrEnum
from typing import Literal, Self

from pydantic import Field, NonNegativeInt

from fedpath.appearance import Appearance
from fedpath.codes import Code, Judgement
from fedpath.metrics.figures import Comparison, SubgroupFigures, Sweep, Undefined
from fedpath.records import Record, Sha256

Arithmetic = Literal["float32", "bfloat16", "float16"]


class Reason(StrEnum):
    WRONG_ROLE = "wrong-role"
    BAD_TASK = "bad-task"
    STALE_TASK = "stale-task"
    NOT_ALLOWED = "not-allowed"
    NOT_APPROVED = "not-approved"
    CLOSED = "closed"
    BAD_MANIFEST = "bad-manifest"
    FEW_PATIENTS = "few-patients"
    NO_SAMPLES = "no-samples"
    BAD_MODEL = "bad-model"
    LOOKS_SPENT = "looks-spent"
    DISK_FULL = "disk-full"
    CALLED_OFF = "called-off"
    SITE_ERROR = "site-error"


ADVICE = {
    Reason.WRONG_ROLE: "its role does not allow this task",
    Reason.BAD_TASK: "it could not verify the task; both sides need the same fedpath version",
    Reason.STALE_TASK: "the task had expired, or was older than its last; compare the clocks",
    Reason.NOT_ALLOWED: "its policy does not allow this architecture, or the use of this column",
    Reason.NOT_APPROVED: "its admin has yet to allow the plan, with: client approve",
    Reason.CLOSED: "it is outside its working hours; a run would wait for them",
    Reason.BAD_MANIFEST: "its manifest cannot be read; its admin finds the rows in its log",
    Reason.FEW_PATIENTS: "it has fewer usable patients than its own minimum",
    Reason.NO_SAMPLES: "its readable cases do not give both classes; does the plan's recipe fit?",
    Reason.BAD_MODEL: "it cannot build or run the model; compare the timm versions",
    Reason.LOOKS_SPENT: "its budget of looks is spent; its admin may raise `look_budget`",
    Reason.DISK_FULL: "its disk is full; its work so far is kept",
    Reason.CALLED_OFF: "it was told that the task was no longer wanted",
    Reason.SITE_ERROR: "it met an error; its admin finds the cause in its log",
}


class Refusal(Record):
    kind: Literal["refusal"] = "refusal"
    reason: Reason


class Update(Record):
    kind: Literal["update"] = "update"
    weights_sha256: Sha256
    tiles: NonNegativeInt
    loss: float | None
    """None if it was not finite."""
    mined_regions: NonNegativeInt | None
    """None if, beside an earlier count, it would describe a few patients."""
    set_aside: NonNegativeInt
    can_mine: bool = True
    """Whether it has enough patients in the subgroup that the plan mines."""
    reviewed: dict[Judgement, NonNegativeInt] = Field(default_factory=dict)
    """The pathologists' marks on training cases, in each category that has enough patients."""


class Assessment(Record):
    kind: Literal["assessment"] = "assessment"
    comparison: Comparison
    set_aside: NonNegativeInt
    held_back: NonNegativeInt = 0
    """Cases left out, since with them a change in the figures would describe a few patients."""
    subgroups: dict[str, SubgroupFigures] = Field(default_factory=dict)
    """Under the titles that the task gave them."""
    sweep: Sweep | None = None
    """Of a validation."""
    arithmetic: Arithmetic | None = None
    appearance: Appearance | None = None

    def of_first(self) -> Self:
        subgroups = {
            title: group.replace(comparison=group.comparison.of_first())
            for title, group in self.subgroups.items()
        }
        return self.replace(comparison=self.comparison.of_first(), subgroups=subgroups)


class Counts(Record):
    cases: NonNegativeInt
    positive_patients: NonNegativeInt
    negative_patients: NonNegativeInt

    @property
    def patients(self) -> int:
        return self.positive_patients + self.negative_patients

    @property
    def smaller_class(self) -> int:
        return min(self.positive_patients, self.negative_patients)


class Readiness(Record):
    kind: Literal["readiness"] = "readiness"
    obstacle: Reason | None
    splits: dict[Literal["train", "val", "test"], Counts | None]
    """Of the usable cases; None where suppressed."""
    problems: dict[Code, NonNegativeInt]
    gpu: bool
    validates: bool = False
    """Whether it has enough validation patients to report on."""
    subgroups: dict[str, Undefined | None] = Field(default_factory=dict)
    """At a held-out site, why each would be withheld."""


Result = Refusal | Update | Assessment | Readiness


class Reply(Record):
    task_sha256: Sha256
    """Binds the reply to one asking of one site, and so to a run, a round and weights."""
    result: Result = Field(discriminator="kind")
