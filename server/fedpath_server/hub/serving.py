"""`server start`: SuperLink and MLflow as child processes, and the gateway in this one."""

import os
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import uvicorn

from fedpath.errors import StateError
from fedpath.files import exclusive, write_atomic
from fedpath.terminal import log
from fedpath_server.hub.certificates import AUTHORITY_FILE, issue_certificate
from fedpath_server.hub.flower import Control, superlink_arguments
from fedpath_server.hub.gateway import Gateway
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import LOOPBACK, OWN_STORE_FILE, Hub, free_ports
from fedpath_server.hub.tls import GatewayCertificate
from fedpath_server.processes import Children

MAX_CONNECTIONS = 1000
_PORT_SECONDS = 12
"""The children of a hub that was killed take a moment to end."""


def serve(hub: Hub) -> None:
    settings = hub.settings
    busy = f"`server start` already runs in {hub.folder}."
    with (
        exclusive(hub.folder / "hub.lock", busy),
        _listen(settings.listen, settings.port, "address") as listener,
        Children(hub.folder / "logs") as children,
    ):
        hub.superlink_file.unlink(missing_ok=True)
        log.info("Starting the hub.")
        certificate = GatewayCertificate(hub)
        if settings.tracking_uri is None:
            _start_mlflow(hub, children)
        superlink = _start_superlink(hub, children)
        control = Control(superlink, hub.loopback_trust())
        children.wait_until(lambda: _register_sites(hub, control))

        gateway = Gateway(hub, superlink, control.register)
        server, tls = _gateway_server(gateway, certificate)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            if settings.tracking_uri is None:
                health = f"{settings.mlflow_uri}/health"
                children.wait_until(lambda: _answers(lambda: httpx.get(health).raise_for_status()))
                _unfinished_store(hub).unlink(missing_ok=True)
                log.info("MLflow: %s", settings.mlflow_uri)
            write_atomic(hub.superlink_file, superlink.encode())
            log.info("Hub ready. Sites connect to %s. Stop with Ctrl-C.", settings.address)
            knows_sites = True
            while thread.is_alive():
                knows_sites &= "superlink" not in children.revive()
                knows_sites = knows_sites or _register_sites(hub, control)
                certificate.refresh(tls)
                time.sleep(0.5)
            raise StateError("The gateway stopped, for the reason above.")
        finally:
            hub.superlink_file.unlink(missing_ok=True)
            gateway.is_closing = server.should_exit = True
            thread.join(5)


def _start_superlink(hub: Hub, children: Children) -> str:
    (port,) = free_ports(1)
    # At its usual level it logs every poll.
    environment = {"FLWR_HOME": str(hub.folder / "flower"), "FLWR_LOG_LEVEL": "WARNING"}
    tls_files = (*issue_certificate(hub.keys, "superlink", LOOPBACK), hub.keys / AUTHORITY_FILE)
    children.start("superlink", superlink_arguments(port, *tls_files), environment)
    return f"https://{LOOPBACK}:{port}"


def _register_sites(hub: Hub, control: Control) -> bool:
    """Whether SuperLink answered. It forgets them when it stops."""
    members = Roster(hub).members().items()
    return _answers(control.nodes) and all(
        _answers(partial(control.register, name, m.public_key))
        for name, m in members
        if m.public_key
    )


def _start_mlflow(hub: Hub, children: Children) -> None:
    """Its paths are relative to the hub's folder, whose name then needs no quoting in a URI."""
    settings, store = hub.settings, hub.folder / OWN_STORE_FILE
    _listen(LOOPBACK, settings.mlflow_port, "mlflow_port", _PORT_SECONDS).close()
    if _unfinished_store(hub).exists():  # MLflow cannot go on from half a schema
        for file in hub.folder.glob(f"{OWN_STORE_FILE}*"):
            file.unlink()
    if not store.exists():
        write_atomic(_unfinished_store(hub), b"")
    arguments = [
        *("-m", "mlflow", "server", "--host", LOOPBACK, "--port", str(settings.mlflow_port)),
        *("--workers", "1", "--uvicorn-opts=--no-access-log"),
        *("--artifacts-destination", "mlflow-artifacts"),
    ]
    environment = {
        "MLFLOW_BACKEND_STORE_URI": settings.mlflow_store,  # which may hold a password
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "PATH": os.devnull,  # if it finds docker, it calls its daemon to remove containers
    }
    children.start("mlflow", arguments, environment, hub.folder)


def _unfinished_store(hub: Hub) -> Path:
    return hub.folder / "mlflow-store-unfinished"


def _listen(host: str, port: int, setting: str, wait_seconds: int = 0) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as cause:
        if wait_seconds:
            time.sleep(1)
            return _listen(host, port, setting, wait_seconds - 1)
        raise StateError(
            f"Cannot listen on {host}:{port}: {cause.strerror}. "
            f"Stop the program that uses it, or change `{setting}` in hub.toml."
        ) from None
    # Inherited by each connection; without it a small reply waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _answers(call: Callable[[], object]) -> bool:
    with suppress(httpx.HTTPError):
        call()
        return True
    return False


def _gateway_server(
    gateway: Gateway, certificate: GatewayCertificate
) -> tuple[uvicorn.Server, ssl.SSLContext]:
    config = uvicorn.Config(
        gateway.app,
        ssl_certfile=certificate.files[0],
        ssl_keyfile=certificate.files[1],
        log_level="error",
        server_header=False,
        proxy_headers=False,
        ws="none",
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    config.load()
    assert config.ssl
    config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
    return uvicorn.Server(config), config.ssl
