"""Asking sites to do a task, and handing on their verified answers one at a time."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from fedpath.bundle import Model, sha256
from fedpath.errors import FederationError, MessageError, StateError
from fedpath.files import exclusive
from fedpath.messages.replies import ADVICE, Refusal, Reply, Request, Result
from fedpath.messages.signing import Signed
from fedpath.messages.tasks import Parcel, Task, Train, Work
from fedpath.models.parts import split_weights
from fedpath.terminal import log, progress
from fedpath_server.hub.flower import LINK_ERRORS, Control, Node, Session, open_session
from fedpath_server.hub.roster import Member, Roster
from fedpath_server.hub.state import Hub

_LOCK_FILE = "coordinator.lock"
_POLL_SECONDS = (0.05, 0.5)
_HUB_PATIENCE_SECONDS = 60
_REMINDER_SECONDS = (5, 300)

Accept = Callable[[str, Result, Sequence[bytes]], None]
"""Takes a site's name, result and blobs. Raises `MessageError` to reject them."""


def online_keys(hub: Hub) -> set[str] | None:
    """The keys of the connected sites, or None if the hub is not running."""
    try:
        nodes = Control(hub.superlink_file.read_text(), hub.coordinator.trust()).nodes()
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


def is_steered(hub: Hub) -> bool:
    """Whether a run or a gate is in progress."""
    try:
        with exclusive(hub.folder / _LOCK_FILE, ""):
            return False
    except StateError:
        return True


@dataclass
class _Request:
    """A task that one site has yet to answer."""

    task: Task
    parcel: Parcel
    frozen: Sequence[bytes]
    """Held back until the site asks for them."""
    sent_to: Node | None = None
    message_ids: list[str] = field(default_factory=list)


class Federation:
    def __init__(self, hub: Hub, watch: Callable[[], None]) -> None:
        self._hub, self._roster, self._watch = hub, Roster(hub), watch
        self._sessions = ExitStack()
        self._session: Session | None = None

    def ask(
        self,
        sites: Collection[str],
        work: Work,
        models: Sequence[Model],
        accept: Accept,
        deadline_minutes: float,
        needed: int = 0,
    ) -> dict[str, str]:
        """Returns why, for each site that gave no accepted answer.

        Waits for every site until the deadline, unless `needed` answers have become impossible.
        """
        parts = [split_weights(model) for model in models]
        specs, digests = [m.spec for m in models], [held and sha256(held) for held, _ in parts]
        frozen = list(dict.fromkeys(held for held, _ in parts if held))
        waiting = {}
        for site in sites:
            task = Task(site=site, work=work, models=specs, frozen=digests)
            parcel = Parcel(Signed.seal(task, self._hub.key), [trained for _, trained in parts])
            waiting[site] = _Request(task, parcel, frozen)
        failures: dict[str, str] = {}
        started = time.monotonic()
        deadline, reminder = started + 60 * deadline_minutes, started + _REMINDER_SECONDS[0]
        pause = _POLL_SECONDS[0]
        with progress(f"Sites that have answered ({work.kind})", len(waiting)) as advance:
            while waiting and len(sites) - len(failures) >= needed:
                if time.monotonic() > deadline:
                    late = f"it did not answer within {deadline_minutes:g} minutes"
                    return failures | dict.fromkeys(waiting, late)
                for site, failure in self._poll(waiting, accept, deadline):
                    del waiting[site]
                    advance(1)
                    if failure:
                        log.warning("Site %s: %s.", site, failure)
                        failures[site] = failure
                absent = [site for site, request in waiting.items() if not request.sent_to]
                if absent and time.monotonic() > reminder:
                    log.info("Waiting for `client start` at: %s", ", ".join(absent))
                    reminder = time.monotonic() + _REMINDER_SECONDS[1]
                self._watch()
                time.sleep(pause if waiting else 0)
                pause = min(1.3 * pause, _POLL_SECONDS[1])
        return failures

    def _poll(
        self, waiting: dict[str, _Request], accept: Accept, deadline: float
    ) -> Iterator[tuple[str, str | None]]:
        """Yields each site that is done, with why it failed if it did."""
        session = self._connect()
        try:
            members, nodes = self._roster.members(), session.nodes()
            for site, request in list(waiting.items()):
                if site not in members:
                    yield site, "it was revoked"
                    continue
                try:
                    if _collect(session, request, members[site], accept):
                        yield site, None
                    else:
                        node = nodes.get(members[site].public_key or "")
                        _deliver(session, request, node, deadline - time.monotonic() + 60)
                except MessageError as error:
                    yield site, str(error)
        except LINK_ERRORS as error:
            log.warning("Lost the hub (%s). Reconnecting.", type(error).__name__)
            self.disconnect()
            for request in waiting.values():
                request.sent_to, request.message_ids = None, []

    def _connect(self) -> Session:
        give_up = time.monotonic() + _HUB_PATIENCE_SECONDS
        while self._session is None:
            try:
                superlink, trust = (
                    self._hub.superlink_file.read_text(),
                    self._hub.coordinator.trust(),
                )
                self._session = self._sessions.enter_context(open_session(superlink, trust))
            except (FileNotFoundError, *LINK_ERRORS):
                self._watch()
                if time.monotonic() > give_up:
                    raise _hub_is_down(self._hub) from None
                time.sleep(1)
        return self._session

    def disconnect(self) -> None:
        self._session = None
        self._sessions.close()


def _deliver(session: Session, request: _Request, node: Node | None, ttl_seconds: float) -> None:
    """Flower never delivers a task twice, so a site that has reconnected is sent it again."""
    if node is None or node.online_since is None:
        request.sent_to = None
    elif node != request.sent_to:
        training = isinstance(request.task.work, Train)
        request.message_ids.append(session.send(node, request.parcel, training, ttl_seconds))
        request.sent_to = node


def _collect(session: Session, request: _Request, member: Member, accept: Accept) -> bool:
    for message_id in list(request.message_ids):
        try:
            parcel = session.receive(message_id)
        except LookupError:
            if message_id == request.message_ids[-1]:
                request.sent_to = None
            request.message_ids.remove(message_id)
            continue
        if parcel:
            result = verified_result(parcel, request.task, member.public_key or "")
            if isinstance(result, Request):
                _add_frozen(request)
                return False
            accept(request.task.site, result, parcel.blobs)
            return True
    return False


def _add_frozen(request: _Request) -> None:
    if not request.frozen:
        raise MessageError("it asked for frozen weights that it had been sent")
    megabytes = sum(map(len, request.frozen)) / 1e6
    log.info(
        "Sending %s the frozen weights (%.1f MB), which it keeps.", request.task.site, megabytes
    )
    request.parcel = Parcel(request.parcel.signed, [*request.parcel.blobs, *request.frozen])
    request.frozen, request.sent_to, request.message_ids = (), None, []


def verified_result(parcel: Parcel, task: Task, site_key: str) -> Result:
    """Flower does not check who sent a reply, so the site's own signature has to."""
    reply = parcel.signed.open(Reply, site_key)
    if reply.task_sha256 != task.digest():
        raise MessageError("its reply is for another round or task")
    if isinstance(reply.result, Refusal):
        raise MessageError(f"{ADVICE[reply.result.reason]} [{reply.result.reason}]")
    return reply.result


def _hub_is_down(hub: Hub) -> FederationError:
    return FederationError(
        f"The hub is not running. Run `server start --dir {hub.folder}` in another terminal, "
        "then repeat this command."
    )


@contextmanager
def open_federation(hub: Hub, watch: Callable[[], None] = lambda: None) -> Iterator[Federation]:
    """One command at a time steers the sites. `watch` may raise to stop any waiting."""
    if online_keys(hub) is None:
        raise _hub_is_down(hub)
    busy = "Another command, such as `server run` or `gate`, is under way. Let it end first."
    with exclusive(hub.folder / _LOCK_FILE, busy, wait_seconds=1):
        federation = Federation(hub, watch)
        try:
            yield federation
        finally:
            federation.disconnect()
