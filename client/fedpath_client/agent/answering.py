"""Checking a task, doing it, and signing the reply. No exception's text gets past this module."""

from fedpath.bundle import sha256
from fedpath.codes import Stage
from fedpath.errors import (
    BundleError,
    CohortError,
    DiskFullError,
    FederationError,
    FedpathError,
    ManifestError,
    MessageError,
    PlanError,
)
from fedpath.messages.replies import Reason, Refusal, Reply, Result, Update
from fedpath.messages.signing import Signed
from fedpath.messages.tasks import Job, Task
from fedpath.terminal import log
from fedpath_client.activity import note_activity
from fedpath_client.agent.duties import Duties
from fedpath_client.agent.link import Link
from fedpath_client.agent.policy import DeclinedError, accept_once, check_policy
from fedpath_client.agent.resources import require_space
from fedpath_client.agent.shift import Shift
from fedpath_client.agent.weights import models_of
from fedpath_client.memory import return_freed_memory
from fedpath_client.site import Site

_REASONS: dict[type[Exception], Reason] = {
    MessageError: Reason.BAD_TASK,
    ManifestError: Reason.BAD_MANIFEST,
    CohortError: Reason.NO_SAMPLES,
    BundleError: Reason.BAD_MODEL,
    PlanError: Reason.BAD_MODEL,
    DiskFullError: Reason.DISK_FULL,
}


class Answerer:
    def __init__(self, site: Site, link: Link) -> None:
        self._link = link
        self._adopt(site)

    def _adopt(self, site: Site) -> None:
        self._site, self._duties = site, Duties(site)
        log.info("Site %s, role %s, on %s.", site.name, site.settings.role, self._duties.hardware)

    def __call__(self, signed: Signed) -> Signed:
        """A break in the connection is no refusal: it is raised, and the hub then asks again."""
        site, digest = self._site, sha256(signed.body.encode())
        site.require_member()
        try:
            task = signed.open(Task, site.coordinator.public_key)
            site.audit.note("task", task, sha256=digest, plan_hash=task.job.plan.hash)
            accept_once(site, task)
            if (edited := Site.open(site.folder)).settings != site.settings:
                log.info("site.toml has changed.")
                self._adopt(edited)
            check_policy(self._site, task.job)
            reply = self._done(digest, task.job)
        except Exception as error:
            if isinstance(error, FederationError) and not isinstance(error, MessageError):
                raise
            reply = self._refused(digest, error)
        return_freed_memory()
        note_activity(site.folder, "waiting for tasks")
        return Signed.seal(reply, site.key)

    def _done(self, digest: str, job: Job) -> Reply:
        site = self._site
        log.info("Task: %s, for %s.", job.work.kind, job.plan.name)
        require_space(site.folder, site.settings)
        with Shift(site, self._link, job) as shift:
            models = models_of(job, self._link, site.folder / "weights")
            result, weights = shift.work(lambda: self._duties.perform(job, models))
            reply = self._noted(digest, result)
            if isinstance(result, Update):
                site.require_member()
                shift.enter(Stage.SENDING)
                self._link.send(result.weights_sha256, weights)
        return reply

    def _refused(self, digest: str, error: Exception) -> Reply:
        log.error("Task refused: %s", error, exc_info=not isinstance(error, FedpathError))
        if isinstance(error, DeclinedError):
            reason = error.reason
        else:
            reason = _REASONS.get(type(error), Reason.SITE_ERROR)
        try:
            return self._noted(digest, Refusal(reason=reason))
        except DiskFullError:  # the one thing that is sent unrecorded
            return Reply(task_sha256=digest, result=Refusal(reason=Reason.DISK_FULL))

    def _noted(self, digest: str, result: Result) -> Reply:
        reply = Reply(task_sha256=digest, result=result)
        self._site.audit.note("reply", reply)
        return reply
