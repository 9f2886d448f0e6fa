"""A site's connection to the gateway: every call on it is signed, and transfers resume."""

import hashlib
import ssl
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import httpx

from fedpath.bundle import sha256
from fedpath.codes import Code
from fedpath.errors import FederationError, MessageError, ShutOutError, StateError
from fedpath.files import writing
from fedpath.messages import calls
from fedpath.messages.enrolment import Coordinator
from fedpath.messages.signing import PrivateKey, parse
from fedpath.records import Record
from fedpath_client.settings import Network
from fedpath_client.site import Site

_FOR_GOOD = {410: Code.NOT_ENROLLED, 426: Code.WRONG_VERSION}


class _Proof(httpx.Auth):
    requires_request_body = True

    def __init__(self, key: PrivateKey) -> None:
        self._key = key

    def auth_flow(self, request: httpx.Request) -> Generator[httpx.Request, httpx.Response, None]:
        target = request.url.raw_path.decode()
        request.headers.update(calls.proof(self._key, target, sha256(request.content)))
        yield request


class Link:
    def __init__(
        self, folder: Path, coordinator: Coordinator, network: Network, key: PrivateKey
    ) -> None:
        self.address, trust = coordinator.address, coordinator.trust()
        if network.certificate_authority:
            authority = folder / network.certificate_authority
            try:
                trust.load_verify_locations(authority)
            except OSError as cause:
                raise StateError(
                    f"{authority} cannot be used as a certificate authority ({cause}). "
                    "Give a PEM file."
                ) from None
        try:
            self.http = httpx.Client(
                base_url=f"https://{self.address}",
                auth=_Proof(key),
                headers=calls.versions(),
                verify=trust,
                proxy=network.proxy,
                timeout=httpx.Timeout(60, connect=15),
            )
        except (ValueError, httpx.InvalidURL):
            raise StateError("The proxy's address is not valid. Write http://HOST:PORT.") from None

    @classmethod
    def of(cls, site: Site) -> Self:
        return cls(site.folder, site.coordinator, site.settings, site.key)

    def post(self, path: str, body: Record) -> bytes:
        with self.posted(path, body.model_dump_json().encode()) as response:
            return response.read()

    def is_wanted(self, progress: calls.Progress) -> bool:
        return parse(calls.Wanted, self.post(calls.PROGRESS_PATH, progress)).wanted

    def fetch(self, digest: str, path: Path) -> None:
        partial = path.with_suffix(".partial")
        with writing(partial), partial.open("a+b") as file:
            # The last byte is asked for again, since the rest of a whole file would be no range.
            start = file.truncate(max(0, file.tell() - 1))
            target, rest = f"{calls.FETCH_PATH}/{digest}", {"range": f"bytes={start}-"}
            with self.posted(target, b"", rest) as response:
                file.writelines(response.iter_bytes())
            file.seek(0)
            is_whole = hashlib.file_digest(file, "sha256").hexdigest() == digest
        if is_whole:
            partial.replace(path)
            return
        partial.unlink()
        if not start:
            raise MessageError("the weights do not match the hash that the coordinator signed")
        self.fetch(digest, path)

    def send(self, digest: str, weights: bytes) -> None:
        """An empty piece asks how much the hub already has."""
        start, piece = 0, b""
        while start < len(weights):
            with self.posted(f"{calls.SEND_PATH}/{digest}?start={start}", piece) as response:
                start = parse(calls.Received, response.read()).size
            piece = weights[start : start + calls.PIECE_BYTES]

    @contextmanager
    def posted(
        self, target: str, body: bytes, headers: Mapping[str, str] | None = None
    ) -> Iterator[httpx.Response]:
        with (
            self.explaining(),
            self.http.stream("POST", target, content=body, headers=headers) as response,
        ):
            if not response.is_success:
                response.read()
            yield response.raise_for_status()

    @contextmanager
    def explaining(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPStatusError as cause:
            said = f"The hub refused: {cause.response.text or cause.response.reason_phrase:.500}"
            if code := _FOR_GOOD.get(cause.response.status_code):
                raise ShutOutError(said, code) from None
            raise FederationError(said) from None
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as cause:
            if "CERTIFICATE_VERIFY_FAILED" in str(cause):
                raise FederationError(
                    f"The certificate at {self.address} is not this federation's, or is out of "
                    f"date ({cause}). Check this clock. If a proxy inspects the connection, name "
                    "its authority in site.toml, or with `client init --ca`.",
                    Code.BAD_CERTIFICATE,
                ) from None
            why = str(cause) or type(cause).__name__
            raise FederationError(
                f"The hub at {self.address} cannot be reached ({why}). "
                "Check that it runs, and that the firewall or proxy lets this machine out."
            ) from None
