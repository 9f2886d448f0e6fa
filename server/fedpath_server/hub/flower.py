"""The coordinator's side of Flower; the only module here that imports it.

The coordinator acts as the ServerApp inside its own process. It keeps its own ledger, so a Flower
run is disposable: one lasts for one command, or until the hub restarts.
"""

import io
import logging
import ssl
import threading
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.common.serde import run_from_proto
from flwr.proto import control_pb2, runtime_pb2
from flwr.proto.fab_pb2 import Fab
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable.inflatable_utils import (
    ObjectPullError,
    ObjectPushError,
    pull_and_inflate_object_from_tree,
)
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid.http_grid import HttpGrid

from fedpath.messages.signing import Signed
from fedpath_server.hub.state import LOOPBACK

LINK_ERRORS = (httpx.HTTPError, ObjectPushError)
_HEARTBEAT_SECONDS = 10
_PIECES_SECONDS = 10

# Flower needs an app bundle to start a run. This one has no code, and no site ever asks for it.
_APP = """\
[project]
name = "fedpath"
version = "1.0.0"
[tool.flwr.app]
publisher = "fedpath"
[tool.flwr.app.components]
serverapp = "fedpath:installed"
clientapp = "fedpath:installed"
"""


def superlink_arguments(port: int, certificate: Path, key: Path, authority: Path) -> list[object]:
    """For Python. SuperLink stays on loopback, because its Control API has no authentication."""
    return [
        *("-c", "from flwr.superlink.cli import flower_superlink; flower_superlink()"),
        *("--host", LOOPBACK, "--port", port, "--isolation", "process"),
        *("--ssl-certfile", certificate, "--ssl-keyfile", key, "--ssl-ca-certfile", authority),
        *("--enable-supernode-auth", "--disable-runtime-dependency-installation"),
    ]


@dataclass(frozen=True)
class Node:
    node_id: int
    online_since: str | None
    """Changes when the site reconnects, which is when it may have lost a task."""


class Control:
    """SuperLink's list of nodes, which it keeps in memory only."""

    def __init__(self, superlink: str, trust: ssl.SSLContext) -> None:
        self.client = ControlHttpClient(superlink, verify=trust)

    def nodes(self) -> dict[str, Node]:
        """By public key."""
        return {
            info.public_key.decode(): Node(
                info.node_id, info.last_activated_at if info.status == "online" else None
            )
            for info in self.client.ListNodes(control_pb2.ListNodesRequest()).nodes_info
        }

    def register(self, name: str, public_key: str) -> None:
        if public_key not in self.nodes():
            request = control_pb2.RegisterNodeRequest(public_key=public_key.encode(), name=name)
            self.client.RegisterNode(request)


class Session:
    """A Flower run: signed tasks out to nodes, and their replies back."""

    def __init__(self, control: Control, grid: HttpGrid, runtime: RuntimeHttpClient) -> None:
        self.nodes = control.nodes
        self._grid, self._runtime = grid, runtime

    def send(self, node: Node, task: Signed, training: bool, ttl_seconds: float) -> str:
        content = RecordDict({"signed": ConfigRecord(task.model_dump())})
        kind = "train" if training else "evaluate"
        (message_id,) = self._grid.push_messages(
            [Message(content, node.node_id, kind, ttl=ttl_seconds)]
        )
        return message_id

    def receive(self, message_ids: Collection[str]) -> Iterator[tuple[str, Signed | None]]:
        """The replies that have come, and None for each message that Flower has given up.

        The grid's own method waits minutes for the rest of a reply whose sender has died.
        """
        runtime, address = self._runtime, (self._grid.node, self._grid.run.run_id)
        pulled = runtime.PullMessages(runtime_pb2.PullAppMessagesRequest(message_ids=message_ids))
        for header, tree in zip(pulled.messages_list, pulled.message_object_trees, strict=True):
            signed = None
            with suppress(ObjectPullError, TypeError, ValueError):
                reply = pull_and_inflate_object_from_tree(
                    tree,
                    calls.make_pull_object_fn_protobuf(runtime.PullObject, *address),
                    calls.make_confirm_message_received_fn_protobuf(
                        runtime.ConfirmMessageReceived, *address
                    ),
                    return_type=Message,
                    initial_backoff=0.02,
                    max_time=_PIECES_SECONDS,
                )
                if not reply.has_error():
                    record = reply.content.config_records.get("signed", ConfigRecord())
                    signed = Signed(
                        body=str(record.get("body")), signature=str(record.get("signature"))
                    )
            yield header.metadata.reply_to_message_id, signed


@contextmanager
def open_session(superlink: str, trust: ssl.SSLContext) -> Iterator[Session]:
    logging.getLogger("flwr").setLevel(logging.CRITICAL)
    control = Control(superlink, trust)
    app = io.BytesIO()
    with zipfile.ZipFile(app, "w") as archive:
        archive.writestr(zipfile.ZipInfo("pyproject.toml"), _APP)
    control.client.StartRun(control_pb2.StartRunRequest(fab=Fab(content=app.getvalue())))
    with RuntimeHttpClient(superlink, verify=trust) as anonymous:
        wanted = runtime_pb2.AcquireTaskRequest(supported_task_types=[TaskType.SERVER_APP])
        token = anonymous.AcquireTask(wanted).token

    interceptors = [RuntimeTokenHttpInterceptor(token=token)]
    runtime = RuntimeHttpClient(superlink, verify=trust, interceptors=interceptors, timeout=120)
    task = runtime.PullTaskInput(runtime_pb2.PullTaskInputRequest())
    TaskIdentity.task_id = task.task_id
    TaskIdentity.run_id = task.run.run_id
    TaskIdentity.node_id = task.context.node_id
    grid = HttpGrid(superlink, token=token)
    # Its own client retries for ever, and interrupts this process when the hub has restarted.
    grid._client = runtime
    grid.set_run(run_from_proto(task.run))

    stop = threading.Event()
    heartbeats = threading.Thread(target=_send_heartbeats, args=(runtime, stop), daemon=True)
    heartbeats.start()
    try:
        yield Session(control, grid, runtime)
    finally:
        stop.set()
        with suppress(httpx.HTTPError):
            control.client.StopRun(control_pb2.StopRunRequest(run_id=task.run.run_id))
        grid.close()
        control.client.close()


def _send_heartbeats(runtime: RuntimeHttpClient, stop: threading.Event) -> None:
    while not stop.wait(_HEARTBEAT_SECONDS):
        with suppress(httpx.HTTPError):  # the main thread meets the same fault, and reports it
            runtime.SendTaskHeartbeat(runtime_pb2.SendTaskHeartbeatRequest())
