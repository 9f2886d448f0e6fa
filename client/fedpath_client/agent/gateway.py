"""A site's direct calls to the hub's gateway: enrolling, greeting, and pulling the champion."""

import ssl
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx

from fedpath.bundle import Model, ModelCard
from fedpath.codes import Code
from fedpath.errors import FederationError, StateError
from fedpath.messages.enrolment import (
    CHAMPION_PATH,
    CLOCK_PATH,
    ENROL_PATH,
    SITE_KEY_HEADER,
    WEIGHTS_PATH,
    Clock,
    Coordinator,
    Enrolment,
    Invitation,
    PullRequest,
)
from fedpath.messages.signing import Signed, create_key, parse, public_pem, read_key
from fedpath.records import Record, validated
from fedpath_client.site import KEY_FILE, Site


def enrol(folder: Path, invitation: Invitation, manifest: Path) -> Site:
    if Site.exists(folder):
        raise StateError(f"{folder} is already a site. Run `client start` in it, or use another.")
    # The folder will hold tiles and patient identifiers.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # An earlier attempt may have reached the hub, which then accepts only the same key.
    key_file = folder / KEY_FILE
    key = read_key(key_file) if key_file.exists() else create_key(key_file)
    request = Enrolment(
        site=invitation.site,
        role=invitation.role,
        token=invitation.token,
        public_key=public_pem(key),
    )
    _post(invitation.coordinator, ENROL_PATH, request, {})
    return Site.create(folder, invitation, manifest)


def pull_champion(site: Site, name: str | None) -> tuple[ModelCard, Model]:
    wanted = validated(PullRequest, {"name": name, "at": time.time()}, "NAME", FederationError)
    request = Signed.seal(wanted, site.key)
    headers = _named_by_key(site)
    signed = parse(Signed, _post(site.coordinator, CHAMPION_PATH, request, headers))
    card = signed.open(ModelCard, site.coordinator.public_key)
    return card, Model(card.spec, _post(site.coordinator, WEIGHTS_PATH, request, headers))


def greet(site: Site) -> tuple[float, float]:
    """How many seconds this clock is ahead of the hub's, and the days left on its certificate."""
    with _posted(site.coordinator, CLOCK_PATH, Record(), _named_by_key(site)) as response:
        now = time.time()
        tls = response.extensions["network_stream"].get_extra_info("ssl_object")
        ends = ssl.cert_time_to_seconds(tls.getpeercert()["notAfter"])
        return now - parse(Clock, response.read()).now, (ends - now) / 86400


def _named_by_key(site: Site) -> dict[str, str]:
    return {SITE_KEY_HEADER: b64encode(public_pem(site.key).encode()).decode()}


def _post(coordinator: Coordinator, path: str, body: Record, headers: dict[str, str]) -> bytes:
    with _posted(coordinator, path, body, headers) as response:
        return response.read()


@contextmanager
def _posted(
    coordinator: Coordinator, path: str, body: Record, headers: dict[str, str]
) -> Iterator[httpx.Response]:
    try:
        with httpx.stream(
            "POST",
            f"https://{coordinator.address}{path}",
            content=body.model_dump_json(),
            headers=headers,
            verify=coordinator.trust(),
            timeout=httpx.Timeout(60, connect=15),
        ) as response:
            if response.is_error:
                response.read()
                code = Code.NOT_ENROLLED if response.status_code == httpx.codes.GONE else None
                raise FederationError(f"The hub refused: {response.text:.500}", code)
            yield response
    except (httpx.HTTPError, httpx.InvalidURL) as cause:
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            raise FederationError(
                f"The certificate at {coordinator.address} is not this federation's, or is out of "
                f"date ({cause}). Check this clock, and that no proxy intercepts the connection.",
                Code.BAD_CERTIFICATE,
            ) from None
        raise FederationError(
            f"The hub at {coordinator.address} cannot be reached ({cause}). Check that the "
            "coordinator is running `server start`, and that the firewall lets this machine out."
        ) from None
