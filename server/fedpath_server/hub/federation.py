"""Asking sites to do a job, and handing on their verified answers one at a time."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fedpath.bundle import Model, sha256
from fedpath.codes import Stage
from fedpath.errors import FederationError, MessageError, StoppedError
from fedpath.files import exclusive, is_held, remove_drafts, write_atomic
from fedpath.messages.calls import MAX_CLOCK_DIFFERENCE_SECONDS
from fedpath.messages.replies import Result, Update
from fedpath.messages.tasks import Job, Parts, Train, Work
from fedpath.models.parts import split_weights
from fedpath.plan.schema import Participation, Plan
from fedpath.terminal import log, progress
from fedpath_server.hub.asking import Asking
from fedpath_server.hub.flower import LINK_ERRORS, Control, Session, open_session
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import Hub
from fedpath_server.hub.transfers import Ticket, Transfers

_STOP_FILE = "stop"
_POLL_SECONDS = 0.5
_LISTEN_SECONDS = 0.01
_REMINDER_SECONDS = (5, 300)
_HEADER_BYTES = 1 << 20
"""By which an update may be larger than the weights that were sent."""

Accept = Callable[[str, Result, Sequence[bytes]], None]
"""Takes a site's name, result and weights. Raises `MessageError` to reject them."""


def online_keys(hub: Hub) -> set[str] | None:
    """The keys of the connected sites, or None if the hub is not running."""
    try:
        nodes = Control(hub.superlink_file.read_text(), hub.loopback_trust()).nodes()
    except (FileNotFoundError, *LINK_ERRORS):
        return None
    return {key for key, node in nodes.items() if node.online_since}


def disconnected(hub: Hub) -> dict[str, str]:
    """Why, for each site that could not answer now."""
    online = online_keys(hub) or set()
    return {
        name: "its `client start` is not connected" if member.public_key else "it has not enrolled"
        for name, member in Roster(hub).members().items()
        if member.public_key not in online
    }


def stop_steering(hub: Hub) -> bool:
    """Ends the command that is under way, if one is, and calls off the sites' work."""
    if was_steered := is_held(hub.steering_lock):
        write_atomic(hub.folder / _STOP_FILE, b"")
    with exclusive(hub.steering_lock, "It has not stopped yet, but will at its next task.", 120):
        Transfers(hub).close_all()
    return was_steered


class Federation:
    def __init__(self, hub: Hub, watch: Callable[[], None]) -> None:
        self._hub, self._roster, self._watch = hub, Roster(hub), watch
        self._transfers = Transfers(hub)
        self._sessions = ExitStack()
        self._session: Session | None = None
        self._silent_since: dict[str, float] = {}
        self._lost_at = -float("inf")

    def ask(
        self,
        sites: Collection[str],
        plan: Plan,
        work: Work,
        models: Sequence[Model],
        accept: Accept,
        needed: int = 0,
    ) -> dict[str, str]:
        """Returns why, for each site that gave no accepted answer.

        Waits until the plan's deadline, through any outage. It returns sooner if `needed` answers
        have become impossible, and the other sites then work on for the command that resumes.
        """
        self._heed_stop()
        started, patience = time.monotonic(), plan.participation
        waiting, room = self._open(sites, plan, work, models)
        failures: dict[str, str] = {}
        reminder = started + _REMINDER_SECONDS[0]
        with progress(f"Sites no longer awaited ({work.kind})", len(waiting)) as advance:
            while waiting and len(sites) - len(failures) >= needed:
                has_quorum = 0 < needed <= len(sites) - len(failures) - len(waiting)
                done = dict(self._poll(waiting, accept))
                late = self._overdue(waiting.keys() - done.keys(), patience, started, has_quorum)
                for site, failure in (done | late).items():
                    del waiting[site]
                    self._transfers.close(site)
                    advance(1)
                    if failure:
                        log.warning("Site %s: %s.", site, failure)
                        failures[site] = failure
                if time.monotonic() > reminder and self._remind(waiting):
                    reminder = time.monotonic() + _REMINDER_SECONDS[1]
                self._watch()
                self._heed_stop()
                self._transfers.require_room(room if waiting else 0)
                if waiting:
                    self._await_a_reply()
        return failures

    def _await_a_reply(self) -> None:
        give_up = time.monotonic() + _POLL_SECONDS
        while not self._transfers.was_rung() and time.monotonic() < give_up:
            time.sleep(_LISTEN_SECONDS)

    def _open(
        self, sites: Collection[str], plan: Plan, work: Work, models: Sequence[Model]
    ) -> tuple[dict[str, Asking], int]:
        """With the most bytes that a site may send."""
        halves = [split_weights(model) for model in models]
        parts = [Parts(frozen=held and sha256(held), trained=sha256(own)) for held, own in halves]
        weights = {
            digest: blob
            for named, blobs in zip(parts, halves, strict=True)
            for digest, blob in zip((named.frozen, named.trained), blobs, strict=True)
            if digest and blob
        }
        job = Job(plan=plan.as_shared(), work=work, models=[m.spec for m in models], parts=parts)
        seconds = 60 * plan.participation.deadline_minutes + MAX_CLOCK_DIFFERENCE_SECONDS
        ticket = Ticket(
            job=job.digest(),
            expires_at=time.time() + seconds,
            may_fetch=tuple(weights),
            may_send_bytes=len(halves[0][1]) + _HEADER_BYTES if isinstance(work, Train) else 0,
        )
        self._transfers.issue(sites, ticket, weights)
        return {s: Asking(s, job, ticket.expires_at) for s in sites}, ticket.may_send_bytes

    def _poll(self, waiting: dict[str, Asking], accept: Accept) -> Iterator[tuple[str, str | None]]:
        """Yields each site that is done, with why it failed if it did."""
        members = self._roster.members()
        asked = {site: asking for site, asking in waiting.items() if site in members}
        yield from ((site, "it left the federation") for site in waiting if site not in members)
        try:
            session = self._connect()
            site_of = {message: site for site, one in asked.items() for message in one.tasks}
            for message, reply in session.receive(list(site_of)) if site_of else ():
                if (site := site_of.get(message)) in asked:
                    try:
                        key = members[site].public_key or ""
                        if result := asked[site].result(message, reply, key):
                            accept(site, result, self._weights_of(site, result))
                            yield asked.pop(site).site, None
                    except MessageError as error:
                        yield asked.pop(site).site, str(error)
            nodes = session.nodes()
            for site, asking in asked.items():
                if asking.deliver(
                    session, nodes.get(members[site].public_key or ""), self._hub.key
                ):
                    self._transfers.ring(site)
                if asking.sent_to or self._transfers.progress(site):
                    self._silent_since.pop(site, None)
                else:
                    self._silent_since.setdefault(site, time.monotonic())
        except (FileNotFoundError, *LINK_ERRORS):
            if self._session:
                log.warning("Lost the hub. Waiting for `server start`; the sites work on.")
            self.disconnect()
            self._lost_at = time.monotonic()
            self._silent_since.clear()  # the silence is not the sites'
            for asking in waiting.values():
                asking.forget()
            time.sleep(_POLL_SECONDS)

    def _weights_of(self, site: str, result: Result) -> list[bytes]:
        if isinstance(result, Update):
            return [self._transfers.received(site, result.weights_sha256)]
        return []

    def _overdue(
        self, sites: Collection[str], patience: Participation, started: float, has_quorum: bool
    ) -> dict[str, str]:
        now, deadline, grace = time.monotonic(), patience.deadline_minutes, patience.grace_minutes
        if now - started > 60 * deadline:
            outage = ", for some of which the hub was down" if self._lost_at > started else ""
            why = f"it did not answer within {deadline:g} minutes{outage}"
            return dict.fromkeys(sorted(sites), why)
        silent = {site: since for site, since in self._silent_since.items() if site in sites}
        gone = [site for site, since in silent.items() if has_quorum and now - since >= 60 * grace]
        return dict.fromkeys(
            gone, f"it did not answer, and was not connected for {grace:g} minutes"
        )

    def _remind(self, sites: Collection[str]) -> bool:
        """Whether there was anything to say."""
        silent = [site for site in sites if site in self._silent_since]
        told = {site: self._transfers.progress(site) for site in sites}
        paused = [site for site, said in told.items() if said and said.stage == Stage.PAUSED]
        for what, some in (("`client start`", silent), ("the working hours", paused)):
            if some:
                log.info("Waiting for %s at: %s", what, ", ".join(some))
        return bool(silent or paused)

    def _heed_stop(self) -> None:
        if (self._hub.folder / _STOP_FILE).exists():
            raise StoppedError("Stopped by `server stop`. The same command resumes.")

    def _connect(self) -> Session:
        if self._session is None:
            session = open_session(self._hub.superlink_file.read_text(), self._hub.loopback_trust())
            self._session = self._sessions.enter_context(session)
        return self._session

    def disconnect(self) -> None:
        self._session = None
        self._sessions.close()


@contextmanager
def open_federation(hub: Hub, watch: Callable[[], None] = lambda: None) -> Iterator[Federation]:
    """One command at a time steers the sites. `watch` may raise to stop any waiting."""
    if online_keys(hub) is None:
        raise FederationError(
            f"The hub is not running. Run `server start --dir {hub.folder}` in another terminal, "
            "then repeat this command."
        )
    busy = "Another command, such as `server run`, is under way. Let it end, or `server stop` it."
    with exclusive(hub.steering_lock, busy, wait_seconds=1):
        (hub.folder / _STOP_FILE).unlink(missing_ok=True)
        remove_drafts(hub.folder / "runs")
        federation = Federation(hub, watch)
        try:
            yield federation
        except KeyboardInterrupt:
            log.info("Stopped. The same command resumes.")
            Transfers(hub).close_all()
            raise
        finally:
            federation.disconnect()
