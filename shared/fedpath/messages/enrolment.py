"""Joining a federation and pulling its champion: the calls that go to the gateway itself."""

import ssl
from typing import Annotated, Literal

from pydantic import Field

from fedpath.plan.schema import ModelName
from fedpath.records import Record, Stored

ENROL_PATH = "/fedpath/v1/enrol"
CLOCK_PATH = "/fedpath/v1/clock"
CHAMPION_PATH = "/fedpath/v1/champion"
WEIGHTS_PATH = "/fedpath/v1/weights"

Role = Literal["train", "holdout"]
SITE_NAME_PATTERN = r"\w[\w .-]{0,63}"
SiteName = Annotated[str, Field(pattern=f"^{SITE_NAME_PATTERN}$")]


class Coordinator(Record):
    """Where the hub is, and the only authority and key that a site trusts."""

    address: str
    certificate_authority: str
    public_key: str

    def trust(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.load_verify_locations(cadata=self.certificate_authority)
        return context


class Invitation(Stored):
    site: SiteName
    role: Role
    token: str
    coordinator: Coordinator


class Enrolment(Record):
    site: SiteName
    role: Role
    token: str
    public_key: str


class Clock(Record):
    """Seconds since the epoch."""

    now: float


class PullRequest(Record):
    """Signed by the site, and posted to both the champion's and the weights' path."""

    name: ModelName | None
    at: float
    """Seconds since the epoch, so that a copied request soon stops working."""


SITE_KEY_HEADER = "flwr-public-key"
"""Carries the site's public key in base64 on every call after enrolment, Flower's or ours."""
