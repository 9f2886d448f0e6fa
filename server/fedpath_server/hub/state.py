"""A hub's folder: its settings and its keys."""

import ipaddress
import re
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pydantic import Field, field_validator, model_validator

from fedpath.errors import StateError
from fedpath.files import write_atomic
from fedpath.messages.enrolment import Coordinator
from fedpath.messages.signing import PrivateKey, create_key, public_pem, read_key
from fedpath.records import Stored, read_toml, toml_line, toml_string, validated
from fedpath_server.hub.certificates import AUTHORITY_FILE, create_authority, public_certificates

LOOPBACK = "127.0.0.1"
OWN_STORE_FILE = "mlflow.db"
OWN_STORE_URI = f"sqlite:///{OWN_STORE_FILE}"
"""MLflow's, relative to the hub's folder."""
SETTINGS_FILE = "hub.toml"
_ADDRESS = re.compile(r"(?P<host>[A-Za-z0-9.-]{1,253}|\[[0-9A-Fa-f:]+\]):(?P<port>[0-9]{1,5})")

_SETTINGS_TEMPLATE = """\
# Restart `server start` after an edit.
format = 1
address = {address}  # as the sites reach this machine; invitations carry it
listen = {listen}  # the interface that the gateway binds
mlflow_port = {mlflow_port}  # on loopback
{tracking_uri}  # an existing MLflow, instead of starting one
{mlflow_store}  # instead of SQLite

# From your institution's authority, instead of the hub's own. Files are relative to this one.
# certificate = "hub.pem"  # with its chain; read again whenever it changes
# private_key = "hub.key"
# certificate_authority = "institution.pem"  # invitations carry it
"""


class HubSettings(Stored):
    address: str
    listen: str
    mlflow_port: int = Field(5000, ge=1, le=65535)
    tracking_uri: str | None = None
    mlflow_store: str = OWN_STORE_URI
    certificate: Path | None = None
    private_key: Path | None = None
    certificate_authority: Path | None = None

    @model_validator(mode="after")
    def _all_or_none(self) -> Self:
        files = self.certificate, self.private_key, self.certificate_authority
        if any(files) and not all(files):
            raise ValueError("give certificate, private_key and certificate_authority together")
        return self

    @field_validator("address")
    @classmethod
    def _host_and_port(cls, address: str) -> str:
        if not (parts := _ADDRESS.fullmatch(address)) or not 0 < int(parts["port"]) < 65536:
            raise ValueError(f"{address!r} is not HOST:PORT, such as hub.example.org:8443")
        if parts["host"] in ("0.0.0.0", "[::]"):
            raise ValueError(f"sites cannot connect to {address!r}; give this machine's name")
        return address

    @property
    def host(self) -> str:
        return self.address.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.address.rpartition(":")[2])

    @property
    def mlflow_uri(self) -> str:
        return self.tracking_uri or f"http://{LOOPBACK}:{self.mlflow_port}"


@dataclass(frozen=True)
class Hub:
    folder: Path
    settings: HubSettings
    key: PrivateKey
    """Signs tasks and model cards."""

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / SETTINGS_FILE).is_file()

    @classmethod
    def open(cls, folder: Path) -> Self:
        folder = folder.resolve()
        if not cls.exists(folder):
            raise StateError(
                f"{folder} is not a hub's folder. Change to the folder that `server init` made, "
                "or name it with --dir."
            )
        settings = read_toml(HubSettings, folder / SETTINGS_FILE, StateError)
        return cls(folder, settings, read_key(folder / "keys" / "signing.key"))

    @classmethod
    def create(
        cls,
        folder: Path,
        address: str,
        mlflow_port: int,
        tracking_uri: str | None,
        mlflow_store: str | None = None,
    ) -> Self:
        if cls.exists(folder):
            raise StateError(
                f"{folder} is already a hub. Run `server start` in it, or use another."
            )
        given = {"address": address, "listen": "", "mlflow_port": mlflow_port}
        host = validated(HubSettings, given, "The command", StateError).host
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        create_key(folder / "keys" / "signing.key")
        create_authority(folder / "keys")
        text = _SETTINGS_TEMPLATE.format(
            address=toml_string(address),
            listen=toml_string(_interface_for(host)),
            mlflow_port=mlflow_port,
            tracking_uri=toml_line("tracking_uri", tracking_uri, "https://mlflow.example.org"),
            mlflow_store=toml_line(
                "mlflow_store", mlflow_store, "postgresql+psycopg://HOST/mlflow"
            ),
        )
        write_atomic(folder / SETTINGS_FILE, text.encode(), private=True)
        return cls.open(folder)

    @property
    def keys(self) -> Path:
        return self.folder / "keys"

    @property
    def coordinator(self) -> Coordinator:
        authorities = (self.keys / AUTHORITY_FILE).read_text()
        if institution := self.settings.certificate_authority:
            authorities += public_certificates(self.folder / institution)
        return Coordinator(
            address=self.settings.address,
            certificate_authority=authorities,
            public_key=public_pem(self.key),
        )

    def loopback_trust(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.keys / AUTHORITY_FILE)
        return context

    @property
    def steering_lock(self) -> Path:
        return self.folder / "coordinator.lock"

    @property
    def superlink_file(self) -> Path:
        """Holds the SuperLink's loopback address while `server start` runs."""
        return self.folder / "superlink-address"


def _interface_for(host: str) -> str:
    """A hub with a loopback address stays off the network."""
    try:
        address = ipaddress.ip_address(LOOPBACK if host == "localhost" else host)
    except ValueError:
        return "0.0.0.0"
    return str(address if address.is_loopback else type(address)(0))


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports
