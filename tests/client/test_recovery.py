"""A site's work outlives a stop, a full disk and its closing time, and ends the same."""

import errno
import logging
import os

import pytest
import torch

from fedpath.codes import Stage
from fedpath.errors import DiskFullError, FederationError
from fedpath.files import write_atomic
from fedpath.inference.hardware import Hardware
from fedpath.messages.replies import Reason
from fedpath.plan.training import Mining, Training
from fedpath.terminal import observed
from fedpath_client.agent import shift
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.local_round import LocalTraining
from fedpath_client.training.checkpoint import Checkpoint
from helpers import PATCHES, random_model, work_of, write_patch_site
from hospital import TRAIN, Hospital, refused

LONGER = TRAIN.replace(training=Training(tiles_per_case=10, batch_size=4))
GPU = pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))


@pytest.fixture
def hospital(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "fedpath")
    monkeypatch.setattr(shift, "_CHECK_SECONDS", 0)
    monkeypatch.setattr(shift, "_REPORT_SECONDS", (0.005, 0.005))
    return Hospital(tmp_path / "a", "train", ["train"] * 12)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return Hospital(tmp_path_factory.mktemp("calm"), "train", ["train"] * 12).ask(LONGER)


@pytest.mark.parametrize("device", ["cpu", GPU])
@pytest.mark.parametrize(
    ("architecture", "optimiser", "stage"),
    [
        ("patch-cnn", "adamw", Stage.TRAINING),
        ("test_resnet", "adam", Stage.TRAINING),
        ("test_resnet", "sgd", Stage.TRAINING),
        ("test_resnet", "rmsprop", Stage.TRAINING),
        ("patch-cnn", "adamw", Stage.MINING),
    ],
)
def test_a_killed_round_resumes_to_the_same_weights(
    tmp_path, device, architecture, optimiser, stage
):
    cases = read_manifest(write_patch_site(tmp_path / "data", ["train"] * 16, 0) / "manifest.csv")
    cases[0].path.write_text("damaged")
    training = Training(tiles_per_case=2, batch_size=4, optimiser=optimiser)
    work = work_of(training, mining=Mining(first_round=1, max_tiles=6), proximal_mu=0.1)
    model, steps = random_model(PATCHES, architecture), []

    def run_round(folder):
        checkpoint = Checkpoint(tmp_path / folder / "checkpoint", "key", every_seconds=0)
        site = LocalTraining("a", tmp_path / folder, Hardware.choose(device), 0, 5)
        return site.run_round(work, model, cases, checkpoint)

    def die_once(now, done, _):
        if now == stage and done:
            steps.append(done)
            if len(steps) == 3:
                raise KeyboardInterrupt

    whole = run_round("whole")
    with observed(die_once):
        with pytest.raises(KeyboardInterrupt):
            run_round("broken")
        assert run_round("broken") == whole
    assert steps == ([1, 2, 3, 3, 4, 5, 6, 7, 8] if stage == Stage.TRAINING else [1, 2, 3, 1, 2])


def test_a_finished_update_is_sent_again_unless_the_cases_have_changed(hospital, caplog):
    def broken(*_):
        raise FederationError("cut")

    send, hospital.link.send = hospital.link.send, broken
    with pytest.raises(FederationError):
        hospital.ask(TRAIN)
    hospital.link.send = send
    assert hospital.ask(TRAIN).tiles == 12 and len(hospital.link.sent) == 1
    assert caplog.text.count("Round 1: loss") == 1
    hospital.manifest.write_text("\n".join(hospital.manifest.read_text().splitlines()[:-2]))
    assert hospital.ask(TRAIN).tiles == 10


def test_work_that_is_called_off_is_kept(hospital, undisturbed, caplog):
    hospital.link.is_wanted = lambda progress: not progress.percent
    assert hospital.ask(LONGER) == refused(Reason.CALLED_OFF)
    hospital.link.is_wanted = lambda _: True
    assert hospital.ask(LONGER) == undisturbed and "Resuming round 1" in caplog.text
    assert not (hospital.site.folder / "work/checkpoint.safetensors").exists()


def test_work_waits_outside_the_working_hours(hospital, undisturbed, monkeypatch, caplog):
    def is_open(*_):
        told = hospital.link.told
        return not any(p.percent for p in told) or any(p.stage == Stage.PAUSED for p in told)

    monkeypatch.setattr(shift, "is_open", is_open)
    hospital.configure(working_hours=["Sat-Sun"])
    assert hospital.ask(LONGER) == undisturbed
    assert "Pausing" in caplog.text and "Resuming round 1" in caplog.text
    assert {p.percent for p in hospital.link.told if p.stage != Stage.TRAINING} == {None}
    noted = [entry.fields for entry, _ in hospital.site.audit.entries()]
    assert all(p.model_dump() in noted for p in hospital.link.told)


def no_room(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    write_atomic(tmp_path / "record", b"old")
    monkeypatch.setattr(os, "fsync", no_room)
    with pytest.raises(DiskFullError, match=r"disk is full, so .*record"):
        write_atomic(tmp_path / "record", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_a_site_with_a_full_disk_says_so_and_recovers(hospital, undisturbed, monkeypatch):
    hospital.configure(min_free_gb=1e9)
    assert hospital.ask(LONGER) == refused(Reason.DISK_FULL)
    hospital.configure(min_free_gb=0)
    with monkeypatch.context() as full:
        full.setattr(os, "fsync", no_room)
        assert hospital.ask(LONGER) == refused(Reason.DISK_FULL)
    assert hospital.ask(LONGER) == undisturbed
