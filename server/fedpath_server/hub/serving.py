"""`server start`: SuperLink and MLflow as child processes, and the gateway in this one."""

import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import httpx
import uvicorn

from fedpath.errors import StateError
from fedpath.files import exclusive, write_atomic
from fedpath.terminal import log
from fedpath_server.hub.certificates import AUTHORITY_FILE, issue_certificate
from fedpath_server.hub.flower import Control, superlink_arguments
from fedpath_server.hub.gateway import Gateway
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import LOOPBACK, OWN_STORE_URI, Hub, free_ports
from fedpath_server.processes import Children

_MLFLOW_ENVIRONMENT = {
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
}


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
        if settings.tracking_uri is None:
            _listen(LOOPBACK, settings.mlflow_port, "mlflow_port").close()
            children.start("mlflow", _mlflow_arguments(hub), _MLFLOW_ENVIRONMENT, hub.folder)
        (port,) = free_ports(1)
        home = {"FLWR_HOME": str(hub.folder / "flower")}
        tls_files = (*issue_certificate(hub.keys, "superlink", LOOPBACK), hub.keys / AUTHORITY_FILE)
        children.start("superlink", superlink_arguments(port, *tls_files), home)
        superlink = f"https://{LOOPBACK}:{port}"
        control = Control(superlink, hub.coordinator.trust())
        children.wait_until(lambda: _answers(control.nodes))
        for name, member in Roster(hub).members().items():
            if member.public_key:
                control.register(name, member.public_key)

        server = _gateway_server(hub, Gateway(hub, superlink, control.register))
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            if settings.tracking_uri is None:
                health = f"{settings.mlflow_uri}/health"
                children.wait_until(lambda: _answers(lambda: httpx.get(health).raise_for_status()))
            write_atomic(hub.superlink_file, superlink.encode())
            log.info("Hub ready. Sites connect to %s. Stop with Ctrl-C.", settings.address)
            if settings.tracking_uri is None:
                log.info("MLflow: %s", settings.mlflow_uri)
            while thread.is_alive():
                children.check()
                time.sleep(0.5)
            raise StateError("The gateway stopped, for the reason above.")
        finally:
            hub.superlink_file.unlink(missing_ok=True)
            server.should_exit = True
            thread.join(5)


def _listen(host: str, port: int, setting: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as cause:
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


def _mlflow_arguments(hub: Hub) -> list[str]:
    """Its paths are relative to the hub's folder, whose name then needs no quoting in a URI."""
    return [
        *("-m", "mlflow", "server", "--host", LOOPBACK, "--port", str(hub.settings.mlflow_port)),
        *("--backend-store-uri", OWN_STORE_URI, "--workers", "1"),
        *("--artifacts-destination", "mlflow-artifacts"),
    ]


def _gateway_server(hub: Hub, gateway: Gateway) -> uvicorn.Server:
    certificate, key = issue_certificate(hub.keys, "gateway", hub.settings.host)
    config = uvicorn.Config(
        gateway.app,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        log_level="error",
        server_header=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=1,
    )
    config.load()
    if config.ssl:
        config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
    return uvicorn.Server(config)
