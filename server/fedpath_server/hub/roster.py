"""Who is in the federation: invitations, enrolled keys and roles."""

import hmac
import re
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from pydantic import AwareDatetime

from fedpath.bundle import sha256
from fedpath.errors import FederationError, StateError
from fedpath.files import exclusive
from fedpath.messages.enrolment import SITE_NAME_PATTERN, Enrolment, Invitation, Role
from fedpath.messages.signing import parse_public_key, public_pem
from fedpath.records import Record, Sha256, Stored
from fedpath_server.hub.state import Hub

INVITATION_DAYS = 14


class Member(Record):
    role: Role
    token_sha256: Sha256
    invited_at: AwareDatetime
    public_key: str | None = None
    """None until the site enrols."""
    revoked: bool = False
    withdrew: bool = False
    """It revoked itself."""
    left_at: AwareDatetime | None = None


class _Members(Stored):
    sites: dict[str, Member]


def same_site(name: str, typed: str) -> bool:
    return name.casefold() == typed.casefold()


def among(sites: Iterable[str], typed: Collection[str]) -> list[str]:
    return [site for site in sites if any(same_site(site, other) for other in typed)]


class Roster:
    """Read from disk each time, because several commands share it."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._path = hub.folder / "sites.json"

    def members(self, role: Role | None = None) -> dict[str, Member]:
        """Invited or enrolled, in order of name."""
        members = sorted(self._all().items())
        return {name: m for name, m in members if not m.revoked and role in (None, m.role)}

    def former_members(self) -> dict[str, Member]:
        return {name: m for name, m in sorted(self._all().items()) if m.revoked and m.public_key}

    def name_of(self, public_key: str) -> str | None:
        return next((n for n, m in self.members().items() if m.public_key == public_key), None)

    def invite(self, name: str, role: Role) -> Invitation:
        if not re.fullmatch(SITE_NAME_PATTERN, name):
            raise StateError(
                f"{name!r} cannot name a site. Use up to 64 letters, digits, spaces, dots and "
                "hyphens, starting with a letter or digit."
            )
        token = secrets.token_urlsafe(32)
        with self._editing() as sites:
            if (known := sites.get(name)) and known.public_key and not known.revoked:
                raise StateError(
                    f"Site {name} is already enrolled. To replace it, `server revoke` it first."
                )
            sites[name] = Member(
                role=role, token_sha256=sha256(token.encode()), invited_at=datetime.now(UTC)
            )
        return Invitation(site=name, role=role, token=token, coordinator=self._hub.coordinator)

    def enrol(self, request: Enrolment) -> str:
        """Binds the invitation to the key, which it returns. Repeating the call is harmless."""
        key = public_pem(parse_public_key(request.public_key))
        with self._editing() as sites:
            member = sites.get(request.site)
            token = sha256(request.token.encode())
            if not member or member.revoked or not hmac.compare_digest(token, member.token_sha256):
                problem = "is not valid at this hub"
            elif member.role != request.role:
                problem = "was altered"
            elif member.public_key == key:
                return key
            elif member.public_key:
                problem = "has been used"
            elif datetime.now(UTC) - member.invited_at > timedelta(days=INVITATION_DAYS):
                problem = "has expired"
            elif any(other.public_key == key for other in sites.values()):
                raise FederationError("This key has enrolled before. Enrol in a new folder.")
            else:
                sites[request.site] = member.replace(public_key=key)
                return key
        raise FederationError(f"This invitation {problem}. Ask the coordinator for a new one.")

    def revoke(self, name: str, *, withdrew: bool = False) -> None:
        with self._editing() as sites:
            if name not in sites:
                raise StateError(f"No site is named {name!r}. `server status` lists the sites.")
            if not sites[name].revoked:
                how = {"revoked": True, "withdrew": withdrew, "left_at": datetime.now(UTC)}
                sites[name] = sites[name].replace(**how)

    def _all(self) -> dict[str, Member]:
        return _Members.load(self._path).sites if self._path.exists() else {}

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Member]]:
        with exclusive(self._path.with_suffix(".lock"), f"{self._path} is busy. Try again.", 10):
            sites = self._all()
            yield sites
            _Members(sites=sites).save(self._path)
