"""The gateway's certificate, which is renewed while the hub runs."""

import ssl
import time
from contextlib import suppress
from pathlib import Path

from fedpath.errors import StateError
from fedpath.messages.signing import require_private
from fedpath.terminal import log
from fedpath_server.hub.certificates import issue_certificate
from fedpath_server.hub.state import Hub

RENEWAL_DAYS = 90


class GatewayCertificate:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._issued_at = hub, -float("inf")
        self.files = self._current_files()
        self._seen = _contents(self.files)
        _check(*self.files)

    def refresh(self, context: ssl.SSLContext) -> None:
        """New connections get the new certificate. Files that do not fit leave the old in place."""
        self.files = self._current_files()
        if (seen := _contents(self.files)) != self._seen:
            self._seen = seen
            try:
                _check(*self.files)
            except StateError as error:
                log.warning("%s The earlier certificate stays in use.", error)
            else:
                context.load_cert_chain(*self.files)
                log.info("The gateway has a new certificate.")

    def _current_files(self) -> tuple[Path, Path]:
        hub, settings = self._hub, self._hub.settings
        if settings.certificate and settings.private_key:
            return hub.folder / settings.certificate, hub.folder / settings.private_key
        if time.time() - self._issued_at < RENEWAL_DAYS * 86400:
            return self.files
        self._issued_at = time.time()
        return issue_certificate(hub.keys, "gateway", settings.host)


def _contents(files: tuple[Path, Path]) -> list[bytes] | None:
    with suppress(OSError):
        return [file.read_bytes() for file in files]
    return None


def _check(certificate: Path, key: Path) -> None:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError as cause:
        raise StateError(
            f"{certificate} and {key} are not a certificate and its key ({cause}). "
            "Give PEM files without a passphrase."
        ) from None
    require_private(key)
