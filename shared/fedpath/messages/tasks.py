"""What the coordinator may ask of a site. A task is data; a site runs only installed code."""

from typing import Literal

from pydantic import Field

from fedpath.messages.enrolment import SiteName
from fedpath.plan.recipe import AnyRecipe, Architecture, Arguments, ModelSpec
from fedpath.plan.schema import Evaluation, Plan
from fedpath.plan.subgroups import Subgroups
from fedpath.plan.training import CohortChoice, Mining, Training
from fedpath.records import Record, Sha256


class Train(Record):
    kind: Literal["train"] = "train"
    run: str = Field(pattern=r"^[0-9a-f]{32}$")
    round: int = Field(ge=1)
    seed: int = Field(ge=0)
    training: Training
    mining: Mining
    cohort: CohortChoice = CohortChoice()
    rate_scale: float = Field(1, ge=0, le=1)
    """What the plateau schedule has left of the learning rate."""
    proximal_mu: float = Field(0, ge=0)


class Validate(Record):
    """Score a round's model on a training site's validation split."""

    kind: Literal["validate"] = "validate"
    evaluation: Evaluation
    cohort: CohortChoice = CohortChoice()


class Compare(Record):
    """Score a candidate, which comes first, and its rivals at a held-out site."""

    kind: Literal["compare"] = "compare"
    evaluation: Evaluation


class Score(Record):
    """Score one model for the generalisation matrix. A held-out site's cases are all test cases."""

    kind: Literal["score"] = "score"
    evaluation: Evaluation
    cases: Literal["test", "all"] = "test"


class Survey(Record):
    """Say whether a plan could run here. No model is sent, and none is run."""

    kind: Literal["survey"] = "survey"
    architecture: Architecture
    arguments: Arguments = Field(default_factory=dict)
    recipe: AnyRecipe
    slide_labels: bool
    subgroups: Subgroups = Field(default_factory=dict)


Work = Train | Validate | Compare | Score | Survey


class Parts(Record):
    """A model's weights as the files that a site fetches, and keeps, by their hashes."""

    frozen: Sha256 | None
    trained: Sha256


class Job(Record):
    """What is to be done. It stays the same however often the hub has to ask."""

    plan: Plan
    work: Work = Field(discriminator="kind")
    models: tuple[ModelSpec, ...] = Field(max_length=3)
    parts: tuple[Parts, ...] = Field(max_length=3)


class Task(Record):
    site: SiteName
    job: Job
    issued_at: float
    """Seconds since the epoch. A site takes each task only once, and none older than its last."""
    expires_at: float
