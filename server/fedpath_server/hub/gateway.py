"""The only port that sites reach. SuperLink's Control and Runtime APIs are not behind it."""

import time
from base64 import b64decode
from collections.abc import Callable

import httpx
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from fedpath.bundle import WEIGHTS_FILE, ModelCard
from fedpath.errors import FederationError, FedpathError
from fedpath.messages.enrolment import (
    CHAMPION_PATH,
    CLOCK_PATH,
    ENROL_PATH,
    SITE_KEY_HEADER,
    WEIGHTS_PATH,
    Clock,
    Enrolment,
    PullRequest,
)
from fedpath.messages.signing import Signed, parse
from fedpath.terminal import log
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import Hub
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
MAX_FLEET_BODY_BYTES = 6 << 20
"""Flower sends weights in pieces of 5 MiB."""
MAX_OWN_BODY_BYTES = 16 << 10
_MAX_CLOCK_DIFFERENCE_SECONDS = 300


class Gateway:
    def __init__(self, hub: Hub, superlink: str, register: Callable[[str, str], None]) -> None:
        self._hub, self._roster, self._registry = hub, Roster(hub), Registry(hub)
        self._register = register
        self._superlink = httpx.AsyncClient(
            base_url=superlink, verify=hub.coordinator.trust(), timeout=120
        )
        handlers = {
            ENROL_PATH: self._enrol,
            CLOCK_PATH: self._clock,
            CHAMPION_PATH: self._champion_card,
            WEIGHTS_PATH: self._champion_weights,
            **{f"/v1/fleet/{call}": self._forward for call in FLEET_CALLS},
        }
        self.app = Starlette(
            routes=[Route(path, handler, methods=["POST"]) for path, handler in handlers.items()],
            exception_handlers={
                FedpathError: _refusal,
                httpx.HTTPError: lambda *_: PlainTextResponse("The hub is not ready.", 503),
                ClientDisconnect: lambda *_: Response(status_code=400),
            },
        )

    async def _forward(self, request: Request) -> Response:
        """SuperLink checks that the call is signed by the key that it names."""
        self._enrolled_key(request)
        headers = {
            name: value
            for name, value in request.headers.items()
            if name.startswith("flwr-") or name in ("content-type", "accept")
        }
        body = await _body(request, MAX_FLEET_BODY_BYTES)
        # The scope has the path that was routed, whereas `request.url` is rebuilt from a header.
        answer = await self._superlink.post(request.scope["path"], content=body, headers=headers)
        return Response(
            answer.content, answer.status_code, None, answer.headers.get("content-type")
        )

    async def _enrol(self, request: Request) -> Response:
        enrolment = parse(Enrolment, await _body(request, MAX_OWN_BODY_BYTES))
        key = await run_in_threadpool(self._roster.enrol, enrolment)
        await run_in_threadpool(self._register, enrolment.site, key)
        log.info("Site %s enrolled.", enrolment.site)
        return Response()

    async def _clock(self, request: Request) -> Response:
        self._enrolled_key(request)
        return Response(Clock(now=time.time()).model_dump_json(), media_type="application/json")

    async def _champion_card(self, request: Request) -> Response:
        signed = Signed.seal(await self._champion(request), self._hub.key)
        return Response(signed.model_dump_json(), media_type="application/json")

    async def _champion_weights(self, request: Request) -> Response:
        card = await self._champion(request)
        return FileResponse(self._registry.folder(card.name, card.version) / WEIGHTS_FILE)

    async def _champion(self, request: Request) -> ModelCard:
        key = self._enrolled_key(request)
        wanted = parse(Signed, await _body(request, MAX_OWN_BODY_BYTES)).open(PullRequest, key)
        if abs(time.time() - wanted.at) > _MAX_CLOCK_DIFFERENCE_SECONDS:
            raise FederationError("This site's clock is over 5 minutes from the hub's. Set it.")
        return self._registry.require_champion(wanted.name)

    def _enrolled_key(self, request: Request) -> str:
        try:
            key = b64decode(request.headers.get(SITE_KEY_HEADER, "")).decode()
        except ValueError:
            key = ""
        if self._roster.name_of(key) is None:
            raise HTTPException(
                410, "This site is not enrolled, or was revoked. Ask for a new invitation."
            )
        return key


def _refusal(_: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 400)


async def _body(request: Request, limit: int) -> bytes:
    pieces, size = [], 0
    async for piece in request.stream():
        size += len(piece)
        if size > limit:
            raise HTTPException(413, f"The request is over the limit of {limit} bytes.")
        pieces.append(piece)
    return b"".join(pieces)
