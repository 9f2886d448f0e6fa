"""Whether a site takes a task at all: it is new, and the site's policy allows it."""

import time
from datetime import datetime
from fnmatch import fnmatchcase

from fedpath.errors import FedpathError, MessageError
from fedpath.messages.calls import MAX_CLOCK_DIFFERENCE_SECONDS
from fedpath.messages.replies import Reason
from fedpath.messages.tasks import Compare, Job, Score, Survey, Task, Train, Validate
from fedpath.plan.recipe import AnyRecipe
from fedpath.records import Stored
from fedpath_client.approvals import Approvals
from fedpath_client.cohort.readers import CONCORDANCE_COLUMN
from fedpath_client.hours import is_open
from fedpath_client.site import Site

_ROLES = {"train": (Train, Validate, Score, Survey), "holdout": (Compare, Score, Survey)}


class DeclinedError(FedpathError):
    """The site will not do a task. The message stays in its log; the reason is sent."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class _LastTask(Stored):
    issued_at: float


def accept_once(site: Site, task: Task) -> None:
    if task.site != site.name:
        raise MessageError("the task is for another site")
    record, now = site.folder / "last-task.json", time.time()
    if not task.issued_at - MAX_CLOCK_DIFFERENCE_SECONDS <= now < task.expires_at:
        raise DeclinedError(Reason.STALE_TASK, "The task is out of date. Is this clock right?")
    if record.exists() and task.issued_at <= _LastTask.load(record).issued_at:
        raise DeclinedError(Reason.STALE_TASK, "The task is no newer than one that came before.")
    _LastTask(issued_at=task.issued_at).save(record)


def check_policy(site: Site, job: Job) -> None:
    settings, work = site.settings, job.work
    if not isinstance(work, _ROLES[settings.role]):
        raise DeclinedError(Reason.WRONG_ROLE, f"A {settings.role} site does not {work.kind}.")
    networks = [n for model in job.models for n in (model, model.tissue_model) if n]
    names = [work.architecture] if isinstance(work, Survey) else [n.architecture for n in networks]
    for name in names:
        if not any(fnmatchcase(name.lower(), allowed) for allowed in settings.architectures):
            raise DeclinedError(Reason.NOT_ALLOWED, f"`architectures` in site.toml lacks {name}.")
    if settings.role == "train" and isinstance(work, Train | Survey):
        mining = work.mining if isinstance(work, Train) else job.plan.mining
        for column in mining.subgroup if mining.enabled else ():
            _require_column(site, column)
    cohort = work.cohort if isinstance(work, Train | Validate) else job.plan.cohort
    if settings.role == "train" and (cohort.train_concordance or cohort.validate_concordance):
        _require_column(site, CONCORDANCE_COLUMN)
    if settings.require_approval:
        if not _follows_its_plan(job):
            raise MessageError("the task does not follow the plan that it names")
        if not Approvals(site.folder).is_approved(job.plan):
            raise DeclinedError(
                Reason.NOT_APPROVED,
                f"Plan {job.plan.hash} ({job.plan.name}) is not approved. See `client approve`.",
            )
    hours = settings.working_hours
    if isinstance(work, Survey) and hours and not is_open(hours, datetime.now()):
        raise DeclinedError(Reason.CLOSED, "A check does not wait for the working hours.")


def _require_column(site: Site, column: str) -> None:
    if column.strip().lower() not in site.settings.subgroups:
        raise DeclinedError(Reason.NOT_ALLOWED, f"`subgroups` in site.toml lacks {column!r}.")


def _follows_its_plan(job: Job) -> bool:
    """Or an approved plan's name could cover any work."""
    plan, work = job.plan, job.work
    match work:
        case Train():
            own = work.training, work.mining, work.cohort, work.seed
            follows = own == (plan.training, plan.mining, plan.cohort, plan.seed)
            follows &= work.round <= plan.training.rounds
        case Validate():
            follows = (work.evaluation, work.cohort) == (plan.evaluation, plan.cohort)
        case Compare() | Score():
            follows = work.evaluation == plan.evaluation
        case Survey():
            follows = work.subgroups == plan.evaluation.subgroups
    subject = work if isinstance(work, Survey) else job.models[0]
    # The hub turns a model hub's name into one of timm's, which `architectures` can still limit.
    named = plan.model.architecture
    is_named = named.startswith("hf-hub:") or named == subject.architecture
    return follows and is_named and _pixels(subject.recipe) == _pixels(plan.recipe)


def _pixels(recipe: AnyRecipe) -> AnyRecipe:
    return recipe.naming_tissue_model(None)
