"""Checking a task, doing it, and signing the reply. No exception's text gets past this module."""

from fedpath.bundle import Model, sha256
from fedpath.errors import (
    BundleError,
    CohortError,
    FedpathError,
    ManifestError,
    MessageError,
    PlanError,
)
from fedpath.messages.replies import Reason, Refusal, Reply, Request, Result, Update
from fedpath.messages.signing import Signed
from fedpath.messages.tasks import Compare, Parcel, Score, Survey, Task, Train, Validate
from fedpath.terminal import log
from fedpath_client.agent.duties import DeclinedError, Duties
from fedpath_client.agent.frozen import models_of
from fedpath_client.agent.survey import survey
from fedpath_client.site import Site

_REASONS: dict[type[Exception], Reason] = {
    MessageError: Reason.BAD_TASK,
    ManifestError: Reason.BAD_MANIFEST,
    CohortError: Reason.NO_SAMPLES,
    BundleError: Reason.BAD_MODEL,
    PlanError: Reason.BAD_MODEL,
}


class Answerer:
    def __init__(self, site: Site, duties: Duties) -> None:
        self._site, self._duties = site, duties
        self._last: tuple[str, Parcel] | None = None

    def __call__(self, parcel: Parcel) -> Parcel:
        digest = sha256(parcel.signed.body.encode())
        try:
            task, models = self._verified(parcel)
            # After a break in the connection the hub asks again for work that is already done.
            if self._last and self._last[0] == digest:
                return self._last[1]
            result, blobs = self._perform(task, models)
        except Exception as error:
            expected = isinstance(error, FedpathError)
            log.error("Task refused: %s", error, exc_info=not expected)
            if isinstance(error, DeclinedError):
                reason = error.reason
            else:
                reason = _REASONS.get(type(error), Reason.SITE_ERROR)
            result, blobs = Refusal(reason=reason), []
        reply = Parcel(Signed.seal(Reply(task_sha256=digest, result=result), self._site.key), blobs)
        self._last = (digest, reply) if isinstance(result, Update) else None
        return reply

    def _verified(self, parcel: Parcel) -> tuple[Task, list[Model] | None]:
        task = parcel.signed.open(Task, self._site.coordinator.public_key)
        if task.site != self._site.name:
            raise MessageError("the task is for another site")
        return task, models_of(task, parcel.blobs, self._site.folder / "frozen")

    def _perform(self, task: Task, models: list[Model] | None) -> tuple[Result, list[bytes]]:
        if models is None:
            log.info("Asking for the frozen weights, which are then kept here.")
            return Request(), []
        log.info("Task: %s", task.work.kind)
        match task.work, self._site.settings.role:
            case Train() as training, "train":
                update, weights = self._duties.train(training, models[0])
                return update, [weights]
            case Validate() as validation, "train":
                return self._duties.validate(validation, models), []
            case Score() as scoring, "train":
                return self._duties.score(scoring, models), []
            case ((Compare() | Score()) as look, "holdout"):
                return self._duties.look(look.evaluation, models), []
            case Survey() as question, _:
                return survey(self._site, question, self._duties.hardware), []
            case work, role:
                raise DeclinedError(Reason.WRONG_ROLE, f"A {role} site does not {work.kind}.")
