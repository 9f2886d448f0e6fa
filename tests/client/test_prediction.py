"""Calls, lesions, stages, the scope, and resuming."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedpath.appearance import Appearance, SlideAppearance, outside_scope
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue
from fedpath.terminal import observed
from fedpath_client.cohort.case import SetAside
from fedpath_client.evaluation.models import outcomes_on_same_cases
from fedpath_client.prediction import tissue
from fedpath_client.prediction.inputs import cases_of
from fedpath_client.prediction.patients import patient_stages
from fedpath_client.prediction.predicting import predict
from fedpath_client.prediction.results import ResultFolder
from fedpath_client.prediction.row import Prediction
from fedpath_server.demo.hospitals import write_pyramid
from helpers import YELLOW, card_of, corrupt_tile, scorer_of, texture, yellow_detector

MODEL = yellow_detector()
WIDTHS = {"negative": 0, "itc": 48, "micro": 240, "macro": 1100}
"""In pixels of 2 µm."""


@pytest.fixture
def folder(tmp_path):
    for name, width in WIDTHS.items():
        pixels = texture(256, 1280)
        pixels[64:112, 64 : 64 + width] = YELLOW
        if name == "macro":
            pixels[176:208, 64:96] = pixels[176:224, 400:600] = YELLOW
        write_pyramid(tmp_path / f"{name}.tif", pixels, 2.0)
    rows = ["path,patient,label", "negative.tif,007,negative", "itc.tif,007,itc"]
    (tmp_path / "m.csv").write_text("\n".join([*rows, "micro.tif,B,micro", "macro.tif,B,macro"]))
    return tmp_path


def predicted(folder, card=None, source="m.csv"):
    results = ResultFolder(folder / "out", card or card_of(MODEL))
    rows = predict(cases_of([folder / source], None), scorer_of(MODEL), results)
    return {row.path.split("/")[-1].removesuffix(".tif"): row for row in rows}


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def stages(folder):
    rows = table(folder / "out/predictions.patients.csv")
    return {row["patient"]: (row["stage"], row["at_least"]) for row in rows}


def test_calls_lesions_and_stages_are_those_that_evaluation_counts(folder):
    assert {name: row.call for name, row in predicted(folder).items()} == {n: n for n in WIDTHS}
    lesions = table(folder / "out/macro.lesions.csv")
    assert sorted(row["kind"] for row in lesions[:2]) == ["macro", "micro"]
    assert [(row["rank"], row["kind"]) for row in lesions[2:]] == [("3", "itc")]
    assert max(float(row["size_mm"]) for row in lesions) == pytest.approx(2.2, abs=0.07)
    assert stages(folder) == {"007": ("pN0(i+)", ""), "B": ("pN1", "")}
    cases = [replace(c, label="negative") for c in cases_of([folder / "m.csv"], None)]
    (outcomes,) = outcomes_on_same_cases([scorer_of(MODEL)], cases, SetAside())
    assert all(outcome.name == f"{outcome.sizes[1]}.tif" for outcome in outcomes)


def test_files_and_folders_name_no_patient(folder):
    assert len(predicted(folder, source=".")) == 4 and stages(folder) == {}


def test_a_patient_with_a_damaged_slide_has_no_stage(folder):
    corrupt_tile(folder / "itc.tif", 19)
    (folder / "macro.tif").write_text("lost")
    rows = predicted(folder)
    assert (rows["itc"].call, rows["macro"].call) == (None, None)
    assert rows["itc"].unanalysed_mm2 > 0.2
    assert stages(folder) == {"007": ("", ""), "B": ("", "pN1mi")}


@given(st.lists(st.sampled_from(list(WIDTHS)), min_size=1, max_size=14))
def test_more_sections_of_a_node_change_no_stage(calls):
    rows = [
        Prediction(path="s", files="s", patient="p", node=f"n{node}", call=call)
        for node, call in enumerate(calls)
    ]
    (once,), (twice,) = patient_stages(rows), patient_stages(rows * 2)
    positive = calls.count("micro") + calls.count("macro")
    assert once.stage == twice.stage
    assert (once.stage == "pN3") == (positive >= 10 and "macro" in calls)


def test_an_interrupted_run_says_so_and_resumes(folder, monkeypatch):
    done, original = [], tissue._predict_slide

    def counted(case, *others):
        done.append(case.path.stem)
        return original(case, *others)

    def interrupt(*_):
        if len(done) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(tissue, "_predict_slide", counted)
    with observed(interrupt), pytest.raises(KeyboardInterrupt):
        predicted(folder)
    rows = table(folder / "out/predictions.csv")
    assert [(row["status"], row["call"]) for row in rows[1:3]] == [("ok", "macro"), ("pending", "")]
    assert stages(folder) == {"007": ("", "pN0(i+)"), "B": ("", "pN1")}
    whole = predicted(folder)
    assert done[3:] == ["micro", "negative"] and predicted(folder) == whole

    (folder / "out/itc.overlay.png").unlink()
    (folder / "negative.tif").write_bytes((folder / "micro.tif").read_bytes())
    assert predicted(folder)["negative"].call == "micro" and done[5:] == ["itc", "negative"]
    assert len(list((folder / "out").glob("*.overlay.png"))) == 4


def test_a_slide_unlike_those_seen_is_flagged(folder):
    usual = SlideAppearance(2.0, find_tissue(Slide(folder / "negative.tif")).stain)
    seen = Appearance.of([(str(patient), usual) for patient in range(5)], min_patients=5)
    write_pyramid(folder / "brown.tif", texture(256, 256)[..., [0, 2, 1]], 2.0)
    write_pyramid(folder / "fine.tif", texture(512, 512), 1.0)
    rows = predicted(folder, card_of(MODEL).replace(validated_on=[seen]), ".")
    reasons = {name: rows[name].outside_scope or "" for name in ("negative", "brown", "fine")}
    assert [text.split(":")[0] for text in reasons.values()] == ["", "stain", "resolution"]
    assert "enlarged" in outside_scope(usual, [], model_mpp=1.5)[0]


def test_no_appearance_rests_on_a_few_patients():
    stain = np.zeros(3).tolist()
    slides = [(str(n), SlideAppearance(0.243 if n else 0.5, stain)) for n in range(6)]
    assert Appearance.of(slides, 5).resolutions == (0.25,)
    assert Appearance.of(slides[:4] * 3, 5) is None


def test_a_stage_outlasts_reruns_moves_and_copies_and_nothing_is_lost(folder):
    def listing(*names):
        (folder / "m.csv").write_text("\n".join(["path,patient", *(f"{n}.tif,B" for n in names)]))
        predicted(folder)
        return table(folder / "out/predictions.patients.csv")[0]

    assert listing("macro", "mikro")["stage"] == ""
    assert listing("macro", "micro")["stage"] == "pN1"
    (folder / "macro.tif").touch()
    assert predicted(folder, source="macro.tif")["macro"].patient == "B"
    (folder / "macro.tif").rename(folder / "moved.tif")
    assert predicted(folder, source="moved.tif")["moved"].patient == "B"
    (folder / "copy.tif").write_bytes((folder / "moved.tif").read_bytes())
    patient = listing("copy")
    assert (patient["slides"], patient["macro_nodes"], patient["micro_nodes"]) == ("2", "1", "1")
    assert len(table(folder / "out/predictions.csv")) == 3

    overlay = (folder / "out/micro.overlay.png").read_bytes()
    (folder / "micro.tif").unlink()
    assert listing("micro")["stage"] == "" and not (folder / "out/micro.overlay.png").exists()
    assert (folder / "out/outdated/micro.overlay.png").read_bytes() == overlay
