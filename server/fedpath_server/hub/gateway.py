"""The only port that sites reach. SuperLink's Control and Runtime APIs are not behind it."""

import asyncio
import re
import time
from collections.abc import Callable

import httpx
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from fedpath.bundle import WEIGHTS_FILE, ModelCard
from fedpath.errors import DiskFullError, FedpathError
from fedpath.files import writing
from fedpath.messages import calls
from fedpath.messages.enrolment import Enrolment
from fedpath.messages.signing import Signed, parse
from fedpath.records import Record
from fedpath.terminal import log
from fedpath_server.contributions import trained_by
from fedpath_server.hub.admission import Admission, body_of, pieces_of
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import Hub
from fedpath_server.hub.transfers import Ticket, Transfers
from fedpath_server.registry import Registry

FLEET_CALLS = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "pull-object",
    "push-object",
    "confirm-message-received",
)
MAX_FLEET_BODY_BYTES = 1 << 20
MAX_OWN_BODY_BYTES = 16 << 10
_HOLD_SECONDS = 5


class _Weights(FileResponse):
    chunk_size = 1 << 20  # each is read in another thread


class Gateway:
    def __init__(self, hub: Hub, superlink: str, register: Callable[[str, str], None]) -> None:
        self._hub, self._roster, self._registry = hub, Roster(hub), Registry(hub)
        self._admission, self._transfers = Admission(self._roster), Transfers(hub)
        self._register, self.is_closing = register, False
        self._sending: dict[str, Request] = {}
        self._superlink = httpx.AsyncClient(
            base_url=superlink,
            verify=hub.loopback_trust(),
            timeout=60,
            limits=httpx.Limits(max_connections=8),
        )
        handlers = {
            calls.ENROL_PATH: self._enrol,
            calls.CLOCK_PATH: self._clock,
            calls.PROGRESS_PATH: self._progress,
            f"{calls.FETCH_PATH}/{{digest}}": self._fetch,
            f"{calls.SEND_PATH}/{{digest}}": self._receive,
            calls.CHAMPION_PATH: self._champion_card,
            calls.WEIGHTS_PATH: self._champion_weights,
            calls.WITHDRAW_PATH: self._withdraw,
            **{f"/v1/fleet/{call}": self._forward for call in FLEET_CALLS},
        }
        self.app = Starlette(
            routes=[Route(path, handler, methods=["POST"]) for path, handler in handlers.items()],
            exception_handlers={
                DiskFullError: _disk_full,
                FedpathError: lambda _, error: PlainTextResponse(str(error), 400),
                httpx.HTTPError: lambda *_: PlainTextResponse("It is not ready.", 503),
                FileNotFoundError: lambda *_: PlainTextResponse("The task is over.", 409),
                ClientDisconnect: lambda *_: Response(status_code=400),
                TimeoutError: lambda *_: Response(status_code=408),
            },
        )

    async def _forward(self, request: Request) -> Response:
        site, body = await self._admission.proven_body(request, MAX_FLEET_BODY_BYTES)
        headers = {
            name: value
            for name, value in request.headers.items()
            if name.startswith("flwr-") or name in ("content-type", "accept")
        }
        # SuperLink takes the caller from a header of its own, which must not name another site.
        headers["flwr-public-key"] = request.headers[calls.KEY_HEADER]
        answer = await self._superlink.post(request.scope["path"], content=body, headers=headers)
        if answer.status_code == httpx.codes.UNAUTHORIZED:
            raise HTTPException(401, "It was restarted, or this machine's clock is wrong.")
        if request.scope["path"].endswith("/pull-messages") and not answer.content:
            await self._until_rung(site)
        elif request.scope["path"].endswith("/push-messages"):
            self._transfers.ring()
        return Response(
            answer.content, answer.status_code, None, answer.headers.get("content-type")
        )

    async def _until_rung(self, site: str) -> None:
        """Holding back an empty answer spares an idle site's polling, and delays no task."""
        give_up = time.monotonic() + _HOLD_SECONDS
        while not (self.is_closing or self._transfers.was_rung(site) or time.monotonic() > give_up):
            await asyncio.sleep(0.04)

    async def _enrol(self, request: Request) -> Response:
        self._admission.stranger(request)
        enrolment = parse(Enrolment, await body_of(request, MAX_OWN_BODY_BYTES))
        key = await run_in_threadpool(self._roster.enrol, enrolment)
        await run_in_threadpool(self._register, enrolment.site, key)
        log.info("Site %s enrolled.", enrolment.site)
        return Response()

    async def _clock(self, request: Request) -> Response:
        self._admission.stranger(request)
        self._admission.enrolled(request)
        return _json(calls.Clock(now=time.time()))

    async def _progress(self, request: Request) -> Response:
        site, body = await self._admission.proven_body(request, MAX_OWN_BODY_BYTES)
        progress, ticket = parse(calls.Progress, body), self._transfers.ticket(site)
        if wanted := ticket is not None and ticket.job == progress.job_sha256:
            self._transfers.note(site, progress)
        return _json(calls.Wanted(wanted=wanted))

    async def _fetch(self, request: Request) -> Response:
        _, ticket, digest = self._ticket(request)
        if digest not in ticket.may_fetch:
            raise HTTPException(403, "These weights are not part of this site's task.")
        path = self._transfers.outgoing(digest)
        return _Weights(path, stat_result=path.stat())

    async def _receive(self, request: Request) -> Response:
        """The bytes are checked later, against the hash that the site signs in its reply."""
        site, ticket, digest = self._ticket(request)
        if not ticket.may_send_bytes:
            raise HTTPException(403, "This site's task takes no weights.")
        self._sending[site] = request  # a connection that broke unnoticed must write no more
        path = self._transfers.incoming(site, digest)
        with writing(path), path.open("ab") as file:
            if request.query_params.get("start") == str(file.tell()):
                room = min(calls.PIECE_BYTES, ticket.may_send_bytes - file.tell())
                async for piece in pieces_of(request, room):
                    if self._sending[site] is not request:
                        raise HTTPException(409, "This site is sending on another connection.")
                    file.write(piece)
                    file.flush()
            return _json(calls.Received(size=file.tell()))

    def _ticket(self, request: Request) -> tuple[str, Ticket, str]:
        site, digest = self._admission.caller(request).site, request.path_params["digest"]
        ticket = self._transfers.ticket(site)
        if not (ticket and re.fullmatch("[0-9a-f]{64}", digest)):
            raise HTTPException(403, "This site has no such task, or no longer.")
        return site, ticket, digest

    async def _champion_card(self, request: Request) -> Response:
        return _json(Signed.seal(await self._champion(request), self._hub.key))

    async def _champion_weights(self, request: Request) -> Response:
        card = await self._champion(request)
        return _Weights(self._registry.folder(card.name, card.version) / WEIGHTS_FILE)

    async def _champion(self, request: Request) -> ModelCard:
        _, body = await self._admission.proven_body(request, MAX_OWN_BODY_BYTES)
        return self._registry.require_champion(parse(calls.PullRequest, body).name)

    async def _withdraw(self, request: Request) -> Response:
        site, _ = await self._admission.proven_body(request, MAX_OWN_BODY_BYTES)
        receipt = calls.Withdrawal(site=site, models=trained_by(self._hub, site))
        await run_in_threadpool(self._roster.revoke, site, withdrew=True)
        log.info("Site %s withdrew.", site)
        return _json(Signed.seal(receipt, self._hub.key))


def _json(record: Record) -> Response:
    return Response(record.model_dump_json(), media_type="application/json")


def _disk_full(_: Request, error: Exception) -> Response:
    log.error("%s", error)
    return PlainTextResponse("Its disk is full.", 507)
