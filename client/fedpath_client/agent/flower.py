"""The site's Flower node; the only module on this side that imports Flower.

A stock SuperNode runs any app bundle that it is sent, and returns exceptions' text. This node
speaks the same Fleet API, but never asks for a bundle and runs only the ClientApp made here.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

import httpx
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.app.message import remove_content_from_message
from flwr.clientapp import ClientApp
from flwr.common.serde import message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable import inflatable_protobuf_utils as calls
from flwr.supercore.inflatable import inflatable_utils as transfer
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fedpath.errors import DiskFullError, FederationError, ShutOutError
from fedpath.files import write_atomic
from fedpath.messages.signing import Signed, public_pem
from fedpath.terminal import log
from fedpath_client.activity import note_activity
from fedpath_client.agent.link import Link
from fedpath_client.site import Site

_HEARTBEAT_SECONDS = 10
_PROMISED_HEARTBEAT_SECONDS = 30
_POLL_SECONDS = (0.1, 1.0)
_RETRY_SECONDS = (1.0, 10.0)
_PIECES_SECONDS = 10
"""To wait for the rest of a message whose sender may have died."""


def serve(site: Site, link: Link, answer: Callable[[Signed], Signed]) -> NoReturn:
    """Answers tasks until interrupted. After a break it reconnects, and the hub asks again."""
    app = _client_app(answer)
    fleet = FleetHttpClient(
        f"https://{link.address}",
        interceptors=[NodeAuthHttpInterceptor(site.key, site.key.public_key())],
    )
    fleet.close()
    fleet._client = link.http  # its own knows no proxy setting, and follows redirects
    pause = _RETRY_SECONDS[0]
    while True:
        try:
            with link.explaining(), _connected(site, fleet) as node:
                log.info("Connected to %s. Waiting for tasks.", link.address)
                note_activity(site.folder, "waiting for tasks")
                pause = _RETRY_SECONDS[0]
                _answer_tasks(fleet, node, app)
        except ShutOutError:
            raise
        except (FederationError, transfer.ObjectPullError, transfer.ObjectPushError) as error:
            log.warning("%s Retrying in %.0f s.", error, pause)
            note_activity(site.folder, f"not connected. {error}")
        time.sleep(pause)
        pause = min(2 * pause, _RETRY_SECONDS[1])


def _client_app(answer: Callable[[Signed], Signed]) -> ClientApp:
    app = ClientApp()

    @app.train()
    @app.evaluate()
    def handle(message: Message, _: Context) -> Message:
        record = message.content.config_records.get("signed", ConfigRecord())
        reply = answer(Signed(body=str(record.get("body")), signature=str(record.get("signature"))))
        return Message(RecordDict({"signed": ConfigRecord(reply.model_dump())}), reply_to=message)

    return app


@contextmanager
def _connected(site: Site, fleet: FleetHttpClient) -> Iterator[Node]:
    # Flower will not activate a node that it believes online, as it does for a while after a crash.
    last_node = site.folder / "node-id"

    def deactivate() -> None:
        with suppress(FileNotFoundError, ValueError, httpx.HTTPError):
            node_id = int(last_node.read_text())
            fleet.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=node_id))

    deactivate()
    activation = fleet_pb2.ActivateNodeRequest(
        public_key=public_pem(site.key).encode(), heartbeat_interval=_PROMISED_HEARTBEAT_SECONDS
    )
    node = Node(node_id=fleet.ActivateNode(activation).node_id)
    with suppress(DiskFullError):  # the site must still be able to tell the hub so
        write_atomic(last_node, str(node.node_id).encode())
    stop = threading.Event()
    threading.Thread(target=_send_heartbeats, args=(fleet, node, stop), daemon=True).start()
    try:
        yield node
    finally:
        stop.set()
        deactivate()


def _send_heartbeats(fleet: FleetHttpClient, node: Node, stop: threading.Event) -> None:
    beat = SendNodeHeartbeatRequest(node=node, heartbeat_interval=_PROMISED_HEARTBEAT_SECONDS)
    while not stop.wait(_HEARTBEAT_SECONDS):
        with suppress(httpx.HTTPError):  # the main thread meets the same fault, and reports it
            fleet.SendNodeHeartbeat(beat)


def _answer_tasks(fleet: FleetHttpClient, node: Node, app: ClientApp) -> NoReturn:
    pause = _POLL_SECONDS[0]
    while True:
        asked_at = time.monotonic()
        if (task := _receive(fleet, node)) is None:
            was_held = time.monotonic() - asked_at > pause  # by the gateway, until there is a task
            time.sleep(0 if was_held else pause)
            pause = _POLL_SECONDS[0] if was_held else min(1.3 * pause, _POLL_SECONDS[1])
        else:
            context = Context(task.metadata.run_id, node.node_id, {}, RecordDict(), {})
            _send(fleet, node, app(task, context))
            pause = _POLL_SECONDS[0]


def _receive(fleet: FleetHttpClient, node: Node) -> Message | None:
    pulled = fleet.PullMessages(fleet_pb2.PullMessagesRequest(node=node))
    if not pulled.messages_list:
        return None
    tree, run_id = pulled.message_object_trees[0], pulled.messages_list[0].metadata.run_id
    message = transfer.pull_and_inflate_object_from_tree(
        tree,
        calls.make_pull_object_fn_protobuf(fleet.PullObject, node, run_id),
        calls.make_confirm_message_received_fn_protobuf(fleet.ConfirmMessageReceived, node, run_id),
        return_type=Message,
        initial_backoff=0.02,
        max_time=_PIECES_SECONDS,
    )
    message.metadata.__dict__["_message_id"] = tree.object_id
    return message


def _send(fleet: FleetHttpClient, node: Node, reply: Message) -> None:
    with objects.no_object_id_recompute():
        reply.metadata.__dict__["_message_id"] = reply.object_id
        accepted = fleet.PushMessages(
            fleet_pb2.PushMessagesRequest(
                node=node,
                messages_list=[message_to_proto(remove_content_from_message(reply))],
                message_object_trees=[objects.get_object_tree(reply)],
            )
        )
        transfer.push_objects(
            objects.get_all_nested_objects(reply),
            calls.make_push_object_fn_protobuf(
                fleet.PushObject, node, reply.metadata.run_id, accepted.session_id
            ),
            object_ids_to_push=set(accepted.objects_to_push),
        )
