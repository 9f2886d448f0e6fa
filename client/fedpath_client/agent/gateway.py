"""The calls that a site's admin makes: enrolling, greeting, pulling the champion, withdrawing."""

import ssl
import time
from pathlib import Path

from fedpath.bundle import Model, ModelCard
from fedpath.codes import Code
from fedpath.errors import FederationError, StateError
from fedpath.files import write_atomic
from fedpath.messages import calls
from fedpath.messages.enrolment import Enrolment, Invitation
from fedpath.messages.signing import Signed, create_key, parse, public_pem, read_key
from fedpath.records import Record, validated
from fedpath_client.agent.link import Link
from fedpath_client.audit import Audit
from fedpath_client.settings import Network
from fedpath_client.site import KEY_FILE, Site


def enrol(folder: Path, invitation: Invitation, manifest: Path, network: Network) -> Site:
    if Site.exists(folder):
        raise StateError(f"{folder} is already a site. Run `client start` in it, or use another.")
    # The folder will hold tiles and patient identifiers.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # An earlier attempt may have reached the hub, which then accepts only the same key.
    key_file = folder / KEY_FILE
    key = read_key(key_file) if key_file.exists() else create_key(key_file)
    request = Enrolment(
        site=invitation.site,
        role=invitation.role,
        token=invitation.token,
        public_key=public_pem(key),
    )
    Audit(folder).note("enrolment", request.replace(token="the invitation's"))
    Link(folder, invitation.coordinator, network, key).post(calls.ENROL_PATH, request)
    return Site.create(folder, invitation, manifest, network)


def pull_champion(site: Site, name: str | None) -> tuple[ModelCard, Model]:
    wanted, link = (
        validated(calls.PullRequest, {"name": name}, "NAME", FederationError),
        Link.of(site),
    )
    site.audit.note("pull", wanted)
    signed = parse(Signed, link.post(calls.CHAMPION_PATH, wanted))
    card = signed.open(ModelCard, site.coordinator.public_key)
    return card, Model(card.spec, link.post(calls.WEIGHTS_PATH, wanted))


def withdraw(site: Site) -> calls.Withdrawal:
    write_atomic(site.withdrawal_file, b"")
    site.audit.note("withdrawal")
    try:
        signed = parse(Signed, Link.of(site).post(calls.WITHDRAW_PATH, Record()))
    except FederationError as error:
        again = "" if error.code == Code.NOT_ENROLLED else " Repeat this, to tell the hub."
        raise FederationError(f"{error}\nThis site now does no task all the same.{again}") from None
    receipt = signed.open(calls.Withdrawal, site.coordinator.public_key)
    site.audit.note("withdrawal", receipt, receipt=signed.model_dump())
    return receipt


def greet(site: Site) -> tuple[float, float]:
    """How many seconds this clock is ahead of the hub's, and the days left on its certificate."""
    with Link.of(site).posted(calls.CLOCK_PATH, b"") as response:
        now = time.time()
        tls = response.extensions["network_stream"].get_extra_info("ssl_object")
        ends = ssl.cert_time_to_seconds(tls.getpeercert()["notAfter"])
        return now - parse(calls.Clock, response.read()).now, (ends - now) / 86400
