"""One job on its way to one site: sent until it is answered, and the answer verified."""

import time
from dataclasses import dataclass, field

from fedpath.errors import MessageError
from fedpath.messages.replies import ADVICE, Reason, Refusal, Reply, Result
from fedpath.messages.signing import PrivateKey, Signed
from fedpath.messages.tasks import Job, Task, Train
from fedpath_server.hub.flower import Node, Session


@dataclass
class Asking:
    site: str
    job: Job
    expires_at: float
    sent_to: Node | None = None
    tasks: dict[str, Task] = field(default_factory=dict)
    """Those that are out, by Flower's message id."""

    def deliver(self, session: Session, node: Node | None, key: PrivateKey) -> bool:
        """Whether it sent a task. Flower delivers none twice, so each reconnection gets one."""
        if node is None or node.online_since is None:
            self.sent_to = None
            return False
        if is_new := node != self.sent_to:
            now = time.time()
            task = Task(site=self.site, job=self.job, issued_at=now, expires_at=self.expires_at)
            training, ttl = isinstance(self.job.work, Train), max(1, self.expires_at - now)
            self.tasks[session.send(node, Signed.seal(task, key), training, ttl)] = task
            self.sent_to = node
        return is_new

    def result(self, message_id: str, reply: Signed | None, site_key: str) -> Result | None:
        """None if the message was lost, in which case the latest is sent again."""
        if reply is None and message_id == next(reversed(self.tasks)):
            self.sent_to = None
        task = self.tasks.pop(message_id)
        return verified_result(reply, task, site_key) if reply else None

    def forget(self) -> None:
        self.sent_to, self.tasks = None, {}


def verified_result(signed: Signed, task: Task, site_key: str) -> Result:
    """Flower does not check who sent a reply, so the site's own signature has to."""
    reply = signed.open(Reply, site_key)
    if reply.task_sha256 != task.digest():
        raise MessageError("its reply is for another round or task")
    if isinstance(reply.result, Refusal):
        reason = reply.result.reason
        which = f" {task.job.plan.hash}" if reason == Reason.NOT_APPROVED else ""
        raise MessageError(f"{ADVICE[reason]}{which} [{reason}]")
    return reply.result
