"""The gateway's limits and certificates. Its refusals on a real port are among the federation's."""

import ssl
from contextlib import suppress

import pytest
from starlette.exceptions import HTTPException

from fedpath.errors import StateError
from fedpath_server.backups import back_up, restore_hub
from fedpath_server.hub import admission, tls
from fedpath_server.hub.certificates import AUTHORITY_FILE, create_authority, issue_certificate
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import Hub
from fedpath_server.processes import Children
from helpers import wait_for


@pytest.fixture
def hub(tmp_path):
    return Hub.create(tmp_path / "hub", "hub.example.org:8443", 5000, None)


def test_a_burst_is_refused_for_its_sender_alone_and_only_for_a_while(monkeypatch):
    limit, now = admission.RateLimit(per_second=2, burst=10), [0.0]
    monkeypatch.setattr(admission.time, "monotonic", lambda: now[0])
    limit.charge("a", 10)
    with pytest.raises(HTTPException, match="429"):
        limit.charge("a")
    limit.charge("b")
    now[0] += 0.5
    limit.charge("a")


def serial_seen(server, client):
    """From a handshake in memory."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    site = client.wrap_bio(down, up, server_hostname="hub.example.org")
    for end in [site, server.wrap_bio(up, down, server_side=True)] * 2:
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    return site.getpeercert()["serialNumber"]


def serving(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*certificate.files)
    return context


def test_the_hub_renews_its_certificate_and_sites_need_nothing_new(hub, monkeypatch):
    trust, certificate = (
        Roster(hub).invite("a", "train").coordinator.trust(),
        tls.GatewayCertificate(hub),
    )
    first = serial_seen(context := serving(certificate), trust)
    certificate.refresh(context)
    assert serial_seen(context, trust) == first
    monkeypatch.setattr(tls, "RENEWAL_DAYS", 0)
    certificate.refresh(context)
    assert serial_seen(context, trust) != first


def test_an_institutions_certificate_is_served_and_replaced_when_it_fits(hub, caplog, monkeypatch):
    monkeypatch.setattr("fedpath_server.hub.certificates._AUTHORITY", "institution")
    before, theirs = hub.coordinator.trust(), hub.folder / "theirs"
    create_authority(theirs)
    issue_certificate(theirs, "web", "hub.example.org")
    with (theirs / AUTHORITY_FILE).open("a") as file:
        file.write((theirs / "authority.key").read_text())
    with (hub.folder / "hub.toml").open("a") as file:
        file.write('certificate = "theirs/web.pem"\nprivate_key = "theirs/web.key"\n')
        file.write(f'certificate_authority = "theirs/{AUTHORITY_FILE}"')
    hub = Hub.open(hub.folder)
    invited, certificate = Roster(hub).invite("a", "train").coordinator, tls.GatewayCertificate(hub)
    assert "PRIVATE" not in invited.certificate_authority
    first = serial_seen(context := serving(certificate), invited.trust())
    with pytest.raises(ssl.SSLError):
        serial_seen(context, before)

    (theirs / "web.pem").write_text("half copied")
    certificate.refresh(context)
    assert serial_seen(context, invited.trust()) == first and "stays in use" in caplog.text
    issue_certificate(theirs, "web", "hub.example.org")
    certificate.refresh(context)
    assert serial_seen(context, invited.trust()) != first


def test_a_child_that_keeps_dying_is_given_up(tmp_path):
    with Children(tmp_path) as children:
        children.start("c", ["-c", "print('no database')"])
        for _ in range(5):
            wait_for(children.revive)
        with pytest.raises(StateError, match="no database"):
            wait_for(children.revive)


def test_a_backup_keeps_keys_private_and_overwrites_nothing(hub, tmp_path):
    Roster(hub).invite("a", "train")
    back_up(hub, tmp_path / "b.tar")
    restore_hub(tmp_path / "b.tar", tmp_path / "new")
    restored = Hub.open(tmp_path / "new")
    assert (restored.coordinator, Roster(restored).members()) == (
        hub.coordinator,
        Roster(hub).members(),
    )
    assert (tmp_path / "b.tar").stat().st_mode & 0o777 == 0o600
    with pytest.raises(StateError, match="exists"):
        back_up(hub, tmp_path / "b.tar")
    with pytest.raises(StateError, match="not empty"):
        restore_hub(tmp_path / "b.tar", hub.folder)
    (tmp_path / "cut.tar").write_bytes((tmp_path / "b.tar").read_bytes()[:3000])
    with pytest.raises(StateError, match="not a whole file"):
        restore_hub(tmp_path / "cut.tar", tmp_path / "other")
    assert not list((tmp_path / "other").iterdir())
