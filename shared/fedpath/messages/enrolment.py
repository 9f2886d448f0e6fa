"""Joining a federation."""

import ssl
from typing import Annotated, Literal

from pydantic import Field

from fedpath.records import Record, Stored

Role = Literal["train", "holdout"]
SITE_NAME_PATTERN = r"\w[\w .-]{0,63}"
SiteName = Annotated[str, Field(pattern=f"^{SITE_NAME_PATTERN}$")]


class Coordinator(Record):
    """Where the hub is, and the authorities and the key that a site trusts."""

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
