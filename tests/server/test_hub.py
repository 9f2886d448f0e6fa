import subprocess
import sys

import psutil
import pytest
import safetensors.torch
import timm

from fedpath.errors import FederationError, PlanError, StateError
from fedpath.messages.enrolment import Enrolment
from fedpath.messages.signing import create_key, public_pem
from fedpath.plan.loading import load_plan
from fedpath_server.hub import roster as roster_module
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import Hub
from fedpath_server.registry import Registry
from fedpath_server.rounds.base_model import base_model
from helpers import wait_for


@pytest.fixture
def hub(tmp_path):
    return Hub.create(tmp_path / "hub", "127.0.0.1:8443", 5000, None)


def enrolment(invitation, key_file):
    key = public_pem(create_key(key_file))
    return Enrolment(site="a", role=invitation.role, token=invitation.token, public_key=key)


def test_keys_are_private_and_never_made_twice(hub):
    assert {path.stat().st_mode & 0o777 for path in hub.keys.glob("*.key")} == {0o600}
    assert hub.settings.listen == "127.0.0.1"
    with pytest.raises(StateError, match="already a hub"):
        Hub.create(hub.folder, "127.0.0.1:8443", 5000, None)


def test_an_invitation_enrols_one_key_in_its_own_role(hub, tmp_path):
    roster = Roster(hub)
    invitation = roster.invite("a", "holdout")
    first = enrolment(invitation, tmp_path / "1")
    for changed, message in ({"token": "guess"}, "not valid"), ({"role": "train"}, "altered"):
        with pytest.raises(FederationError, match=message):
            roster.enrol(first.replace(**changed))
    assert roster.enrol(first) == roster.enrol(first)
    with pytest.raises(FederationError, match="has been used"):
        roster.enrol(enrolment(invitation, tmp_path / "2"))
    assert roster.name_of(first.public_key) == "a"
    roster.revoke("a")
    assert roster.name_of(first.public_key) is None


def test_an_invitation_expires(hub, tmp_path, monkeypatch):
    request = enrolment(Roster(hub).invite("a", "train"), tmp_path / "1")
    monkeypatch.setattr(roster_module, "INVITATION_DAYS", 0)
    with pytest.raises(FederationError, match="expired"):
        Roster(hub).enrol(request)


def test_a_weights_file_may_have_another_classifier_but_no_other_misfit(hub, tmp_path):
    given = timm.create_model("resnet10t").state_dict()
    safetensors.torch.save_file(given, tmp_path / "w")
    plan = load_plan("pcam")
    choice = plan.model.replace(architecture="resnet10t", base=str(tmp_path / "w"), blocks=None)
    model = base_model(plan.replace(model=choice), Registry(hub))
    loaded = safetensors.torch.load(model.weights)
    assert loaded["layer4.0.conv1.weight"].equal(given["layer4.0.conv1.weight"])
    assert loaded["fc.bias"].shape == (2,)
    with pytest.raises(PlanError, match="does not fit"):
        base_model(plan.replace(model=choice.replace(architecture="resnet18")), Registry(hub))


def test_descendants_end_even_when_the_parent_is_killed_outright(tmp_path):
    child = "import subprocess; subprocess.run(['sleep', '600'])"
    script = (
        "import pathlib, time; from fedpath_server.processes import Children\n"
        f"children = Children(pathlib.Path('.')); children.start('c', ['-c', {child!r}])\n"
        "time.sleep(600)"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as parent:
        wait_for(lambda: len(psutil.Process(parent.pid).children(recursive=True)) == 3)
        descendants = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert psutil.wait_procs(descendants, timeout=30)[1] == []
