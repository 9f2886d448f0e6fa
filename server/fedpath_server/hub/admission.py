"""Who gets through the gateway: an enrolled key, a fresh proof, the same protocol, a fair rate."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from cachetools import TTLCache
from starlette.exceptions import HTTPException
from starlette.requests import Request

from fedpath.bundle import sha256
from fedpath.errors import MessageError
from fedpath.messages import calls
from fedpath_server.hub.roster import Roster

SITE_RATE, STRANGER_RATE = (50.0, 500.0), (1.0, 60.0)
"""Calls a second, and in one burst: for a site, and for an address that has not proved a key."""
_STALL_SECONDS = 60
_BYTES_PER_CALL = 16 << 10
"""A body that is held in memory counts as one more call for each of these."""


class RateLimit:
    """A token bucket for each name."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second, self._burst = per_second, burst
        self._spent: TTLCache[str, tuple[float, float]] = TTLCache(100_000, burst / per_second)

    def charge(self, name: str, calls: float = 1) -> None:
        now = time.monotonic()
        spent, at = self._spent.get(name, (0.0, now))
        spent = max(0, spent - (now - at) * self._per_second) + calls
        if spent > self._burst:
            raise HTTPException(429, "Too many calls. Wait a moment.")
        self._spent[name] = spent, now


@dataclass(frozen=True)
class Caller:
    site: str
    body_sha256: str


class Admission:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self._sites, self._strangers = RateLimit(*SITE_RATE), RateLimit(*STRANGER_RATE)
        self._nonces: TTLCache[str, None] = TTLCache(10**6, 2 * calls.MAX_CLOCK_DIFFERENCE_SECONDS)

    def stranger(self, request: Request) -> None:
        """For calls that come before a key is enrolled, or its clock is known to be right."""
        self._strangers.charge(request.client.host if request.client else "")
        _check_version(request)

    def enrolled(self, request: Request) -> str:
        site = self._roster.name_of(calls.named_key(request.headers))
        if site is None:
            raise HTTPException(
                410,
                "This site is not enrolled, was revoked, or withdrew. Ask for a new invitation.",
            )
        return site

    def caller(self, request: Request) -> Caller:
        """A call that is refused counts against its address, so it cannot use up a site's rate."""
        try:
            _check_version(request)
            site, call = self.enrolled(request), self._fresh_call(request)
        except HTTPException:
            self.stranger(request)
            raise
        self._sites.charge(site)
        self._nonces[call.nonce] = None
        return Caller(site, call.body_sha256)

    async def proven_body(self, request: Request, limit: int) -> tuple[str, bytes]:
        """With the site that sent it."""
        caller = self.caller(request)
        body = await body_of(request, limit)
        self._sites.charge(caller.site, len(body) // _BYTES_PER_CALL)
        if sha256(body) != caller.body_sha256:
            raise HTTPException(401, "The call is signed for another body.")
        return caller.site, body

    def _fresh_call(self, request: Request) -> calls.Call:
        # The scope has the path that was routed, whereas `request.url` is rebuilt from a header.
        query = request.scope["query_string"].decode("latin-1")
        target = request.scope["path"] + (f"?{query}" if query else "")
        try:
            call = calls.proven_call(request.headers, target)
        except MessageError as error:
            raise HTTPException(401, f"The call is not proven: {error}.") from None
        if call.nonce in self._nonces:
            raise HTTPException(401, "This call has been made before.")
        return call


def _check_version(request: Request) -> None:
    if request.headers.get(calls.PROTOCOL_HEADER) != str(calls.PROTOCOL):
        own = calls.versions()[calls.VERSION_HEADER]
        raise HTTPException(
            426,
            f"It runs fedpath {own} (protocol {calls.PROTOCOL}), which cannot work with this "
            f"site's version. Install fedpath {own} from the coordinator's source or wheels. "
            "The site's folder can stay as it is.",
        )


async def pieces_of(request: Request, limit: int) -> AsyncIterator[bytes]:
    too_large = HTTPException(413, f"The request is over the limit of {limit} bytes.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    size, stream = 0, request.stream()
    while piece := await asyncio.wait_for(anext(stream, b""), _STALL_SECONDS):
        if (size := size + len(piece)) > limit:
            raise too_large
        yield piece


async def body_of(request: Request, limit: int) -> bytes:
    return b"".join([piece async for piece in pieces_of(request, limit)])
