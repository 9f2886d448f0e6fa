"""What a site's admin decides, and the record of what was done."""

import json
import socket
import subprocess
import sys
import time
from datetime import datetime, timedelta

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedpath.errors import ShutOutError, StateError
from fedpath.messages.replies import Reason, Reply
from fedpath.messages.tasks import Survey
from fedpath.records import read_toml
from fedpath_client.agent.resources import claim_hardware
from fedpath_client.hours import is_open
from fedpath_client.settings import Settings
from fedpath_client.site import Membership, Site
from fedpath_server.hub.state import Hub
from helpers import PATCHES, random_model, run, run_json
from hospital import PLAN, TRAIN, VALIDATE, Hospital, refused

MONDAY = datetime(2024, 1, 1)


@pytest.fixture
def hospital(tmp_path):
    return Hospital(tmp_path, "train", ["train"] * 6 + ["val"] * 10)


def test_a_task_is_taken_once_and_only_while_it_is_current(hospital):
    older, task = (hospital.task(VALIDATE, [random_model(PATCHES)]) for _ in range(2))
    assert hospital.answer(task).kind == "assessment"
    now = time.time()
    stale = [task, older, task.replace(issued_at=now, expires_at=now)]
    stale.append(task.replace(issued_at=now + 3600, expires_at=now + 7200))
    assert [hospital.answer(one) for one in stale] == [refused(Reason.STALE_TASK)] * 4
    assert hospital.ask(VALIDATE).kind == "assessment"


def test_architectures_and_mining_columns_are_the_sites_to_allow(hospital):
    by_patient = TRAIN.replace(mining=TRAIN.mining.replace(subgroup={"patient": "0"}))
    assert hospital.ask(by_patient) == refused(Reason.NOT_ALLOWED)
    hospital.configure(architectures=["ResNet*"])
    survey = Survey(architecture="patch-cnn", recipe=PATCHES, slide_labels=False)
    assert hospital.ask(TRAIN) == hospital.ask(survey, ()) == refused(Reason.NOT_ALLOWED)
    assert not hospital.link.fetched
    hospital.configure(architectures=["resnet*", "patch-*"])
    assert hospital.ask(TRAIN).tiles == 6


def test_an_approval_covers_one_plan_and_only_work_that_follows_it(hospital, tmp_path):
    hospital.configure(require_approval=True)
    assert hospital.ask(TRAIN) == refused(Reason.NOT_APPROVED)
    assert run_json("client", "status", cwd=tmp_path)["waiting"] == [PLAN.hash]
    assert "is not the hash" in run("client", "approve", "0" * 32, cwd=tmp_path, status=1).stderr
    assert PLAN.hash in run("client", "approve", PLAN.hash[:12].upper(), cwd=tmp_path).stdout
    assert hospital.ask(TRAIN).tiles == 6 and hospital.ask(VALIDATE).kind == "assessment"

    longer = TRAIN.replace(training=TRAIN.training.replace(tiles_per_case=9))
    assert hospital.ask(longer) == hospital.ask(TRAIN.replace(round=6)) == refused(Reason.BAD_TASK)
    other = hospital.task(TRAIN, [random_model(PATCHES, "test_resnet")])
    assert hospital.answer(other) == refused(Reason.BAD_TASK)
    changed = PLAN.replace(training=longer.training)
    assert hospital.ask(longer, plan=changed) == refused(Reason.NOT_APPROVED)
    run("client", "approve", PLAN.hash, "--retract", cwd=tmp_path)
    assert hospital.ask(TRAIN) == refused(Reason.NOT_APPROVED)


def test_a_plans_hash_ignores_the_hubs_paths_and_patience():
    here, there = (PLAN.replace(model=PLAN.model.replace(base=f"/{d}/w")) for d in ("SECRET", "b"))
    assert here.hash == there.replace(participation={"quorum": 1}).hash != PLAN.hash
    assert "SECRET" not in here.as_shared().model_dump_json()


def test_the_audit_log_has_every_field_sent_and_shows_any_change(hospital, tmp_path):
    results = [hospital.ask(TRAIN), hospital.ask(VALIDATE), hospital.ask(TRAIN, site="b")]
    audit = run_json("client", "audit", cwd=tmp_path)
    replies = [Reply(**e["fields"]).result for e in audit["entries"] if e["event"] == "reply"]
    assert replies == results
    assert (
        "figures on 10 cases"
        in run("client", "audit", "--expect", audit["head"], cwd=tmp_path).stdout
    )

    log = hospital.site.audit
    lines = log.path.read_bytes().splitlines(keepends=True)
    for altered in ([lines[0].replace(b"spots", b"other"), *lines[1:]], lines[1:], lines[::-1]):
        log.path.write_bytes(b"".join(altered))
        with pytest.raises(StateError, match="was altered"):
            list(log.entries())
    log.path.write_bytes(b"".join(lines[:-1]) + lines[-1][:40])  # as a power cut could leave it
    log.note("pull")
    assert len(list(log.entries())) == len(lines)
    cut = run("client", "audit", "--expect", audit["head"], cwd=tmp_path, status=1)
    assert "cut short" in cut.stderr
    log.path.unlink()
    assert "missing or empty" in run("client", "audit", cwd=tmp_path, status=1).stderr


@pytest.mark.parametrize(
    ("window", "hours"),
    [
        ("Mon-Fri 18:00-07:00", {-1: False, 6: False, 18: True, 30.9: True, 31: False, 126: True}),
        ("saturday \u2013 SUN", {119.9: False, 120: True, 167.9: True, 168: False}),
        ("Fri-Mon", {23: True, 24: False, 96: True}),
        (" 20:00 - 6:00 ", {0: True, 6: False, 164: True}),
        ("Tue 8:30-24:00", {32.4: False, 32.5: True, 47.9: True, 48: False}),
    ],
)
def test_working_hours(window, hours):
    assert {h: is_open([window], MONDAY + timedelta(hours=h)) for h in hours} == hours


@given(st.integers(0, 23), st.integers(1, 23), st.integers(0, 400))
def test_a_window_and_its_opposite_share_out_the_week(start, length, hour):
    times = [f"{start}:00", f"{(start + length) % 24}:00"]
    now = MONDAY + timedelta(hours=hour)
    assert is_open(["-".join(times)], now) != is_open(["-".join(times[::-1])], now)


@pytest.mark.parametrize("window", ["", "nights", "Mon 18-7", "Mon 9:00-9:00", "25:00-3:00"])
def test_unclear_working_hours_are_refused(hospital, tmp_path, window):
    with (tmp_path / "site.toml").open("a") as file:
        file.write(f"working_hours = [{json.dumps(window)}]")
    with pytest.raises(StateError, match="is not like"):
        read_toml(Settings, tmp_path / "site.toml", StateError)


def test_a_limit_on_cores_binds_every_thread():
    script = """
import os, torch
from fedpath_client.agent.resources import claim_hardware
from fedpath_client.settings import Settings
claim_hardware(Settings(role="train", manifest="m", cpu_cores=1))
cores = {len(os.sched_getaffinity(int(thread))) for thread in os.listdir("/proc/self/task")}
print(cores, torch.get_num_threads())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{1} 1\n"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_limit_on_gpu_memory():
    device = claim_hardware(Settings(role="train", manifest="m", gpu_memory_gb=0.5)).device
    try:
        with pytest.raises(torch.OutOfMemoryError):
            torch.empty(10**9, dtype=torch.uint8, device=device)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_a_withdrawal_holds_even_if_the_hub_never_hears_of_it(hospital, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = Hub.create(tmp_path / "hub", f"127.0.0.1:{closed.getsockname()[1]}", 1, None)
        Membership(name="a", coordinator=hub.coordinator).save(tmp_path / "membership.json")
        assert "tell the hub" in run("client", "withdraw", "--yes", cwd=tmp_path, status=1).stderr
    with pytest.raises(ShutOutError):
        hospital.ask(TRAIN)
    assert "has withdrawn" in run("client", "start", cwd=tmp_path, status=1).stderr


def test_a_check_does_not_wait_for_the_working_hours(hospital):
    hospital.configure(working_hours=[(datetime.now() + timedelta(days=3)).strftime("%a")])
    survey = Survey(architecture="patch-cnn", recipe=PATCHES, slide_labels=False)
    assert hospital.ask(survey, ()) == refused(Reason.CLOSED)


def test_a_key_that_others_can_read_is_not_used(hospital, tmp_path):
    (tmp_path / "site.key").chmod(0o644)
    with pytest.raises(StateError, match="chmod 600"):
        Site.open(tmp_path)
