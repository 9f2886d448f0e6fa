"""The folder through which a command and the gateway pass weights, and word of the sites.

Weights go from disk to disk, and Flower carries only their signed hashes. So the hub's memory does
not grow with the model or the sites, a transfer resumes, and Flower's time limits do not apply.
"""

import shutil
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from fedpath.bundle import sha256
from fedpath.errors import DiskFullError, MessageError
from fedpath.files import write_atomic
from fedpath.messages.calls import Progress
from fedpath.records import Sha256, Stored
from fedpath_server.hub.state import Hub

_SILENCE_SECONDS = 30


class Ticket(Stored):
    """A job that a site is to do. It outlives a killed command, so the site works on."""

    job: Sha256
    expires_at: float
    may_fetch: tuple[Sha256, ...]
    may_send_bytes: int


class Transfers:
    def __init__(self, hub: Hub) -> None:
        self._root = hub.folder / "transfers"

    def issue(self, sites: Iterable[str], ticket: Ticket, weights: Mapping[str, bytes]) -> None:
        for digest, blob in weights.items():
            if not self._is_whole(self.outgoing(digest), digest):
                write_atomic(self.outgoing(digest), blob, durable=False)
        for site in sites:
            write_atomic(self._of(site) / "ticket.json", ticket.model_dump_json().encode())
        self._sweep()

    def ticket(self, site: str) -> Ticket | None:
        return _valid_ticket(self._of(site))

    def ring(self, site: str | None = None) -> None:
        """Says that Flower has a task for the site or, without one, a reply for the command."""
        with suppress(OSError):  # which only delays it
            self._bell(site).touch()

    def was_rung(self, site: str | None = None) -> bool:
        """Says so once."""
        with suppress(FileNotFoundError):
            self._bell(site).unlink()
            return True
        return False

    def close(self, site: str) -> None:
        """Its job is no longer wanted."""
        shutil.rmtree(self._of(site), ignore_errors=True)

    def close_all(self) -> None:
        shutil.rmtree(self._root, ignore_errors=True)

    def outgoing(self, digest: str) -> Path:
        return self._root / "weights" / digest

    def incoming(self, site: str, digest: str) -> Path:
        """A site has room for one update, so any other is dropped."""
        path = self._of(site) / f"{digest}.update"
        for other in set(path.parent.glob("*.update")) - {path}:
            other.unlink(missing_ok=True)
        return path

    def received(self, site: str, digest: str) -> bytes:
        """Takes it out of the folder."""
        path = self.incoming(site, digest)
        try:
            return path.read_bytes()
        except FileNotFoundError:
            raise MessageError("its update came without the weights that it signed") from None
        finally:
            path.unlink(missing_ok=True)

    def require_room(self, size: int) -> None:
        if shutil.disk_usage(self._root.parent).free < size:
            raise DiskFullError(
                f"{self._root.parent} has no room for an update of {size / 1e6:.0f} MB. "
                "Nothing is damaged: free some space, and repeat the command."
            )

    def note(self, site: str, progress: Progress) -> None:
        path = self._of(site) / "progress.json"
        write_atomic(path, progress.model_dump_json().encode(), durable=False)

    def progress(self, site: str) -> Progress | None:
        """If the site has lately told of it."""
        path = self._of(site) / "progress.json"
        try:
            is_fresh = time.time() - path.stat().st_mtime < _SILENCE_SECONDS
            return Progress.model_validate_json(path.read_bytes()) if is_fresh else None
        except FileNotFoundError:
            return None

    def _of(self, site: str) -> Path:
        return self._root / "sites" / sha256(site.encode())[:32]

    def _bell(self, site: str | None) -> Path:
        return (self._of(site) if site else self._root) / "rung"

    def _is_whole(self, path: Path, digest: str) -> bool:
        return path.exists() and sha256(path.read_bytes()) == digest

    def _sweep(self) -> None:
        wanted: set[str] = set()
        for folder in self._root.glob("sites/*"):
            if ticket := _valid_ticket(folder):
                wanted.update(ticket.may_fetch)
            else:
                shutil.rmtree(folder, ignore_errors=True)
        for file in self._root.glob("weights/*"):
            if file.name not in wanted:
                file.unlink()


def _valid_ticket(folder: Path) -> Ticket | None:
    try:
        ticket = Ticket.model_validate_json((folder / "ticket.json").read_bytes())
    except FileNotFoundError:
        return None
    return ticket if time.time() < ticket.expires_at else None
