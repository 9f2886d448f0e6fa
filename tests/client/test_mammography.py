"""Mammograms at a site: manifests, training, evaluation, prediction and review."""

import csv
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pydicom
import pytest
import safetensors.torch
import tifffile
import torch
from scipy.stats import kruskal

from fedpath.errors import CohortError, ImageError, ManifestError, PlanError
from fedpath.imaging.cache import TileCache
from fedpath.imaging.slide import Slide
from fedpath.logits import probability
from fedpath.metrics.outcome import Outcome
from fedpath.models.building import build_network, parse_weights
from fedpath.plan.mammography import STAGES, MammogramRecipe
from fedpath.plan.schema import Plan
from fedpath.plan.training import CohortChoice, Mining, Training
from fedpath_client.checking.cases import Scrutiny
from fedpath_client.checking.cohort import check_cases
from fedpath_client.cohort.case import SetAside
from fedpath_client.cohort.manifest import parse_manifest, read_manifest
from fedpath_client.cohort.selection import training_cases, validation_cases
from fedpath_client.evaluation.associations import associations
from fedpath_client.evaluation.models import outcomes_on_same_cases
from fedpath_client.local_round import LocalTraining
from fedpath_client.prediction.inputs import cases_of
from fedpath_client.prediction.predicting import predict
from fedpath_client.prediction.results import ResultFolder
from fedpath_server.demo.clinics import TRAINING_VENDORS, write_clinic
from helpers import (
    CPU,
    base_of,
    card_of,
    density_detector,
    run,
    run_json,
    save_bundle,
    scorer_of,
    work_of,
)

SMALL = MammogramRecipe(modality="mammography", size_px=(192, 128))
NETWORKS = [*STAGES, "test_resnet"]


def plan_of(name, **model):
    arguments = {"width": 0.125} if name in ("gmic", "glam", "end2end") else {}
    recipe = SMALL.replace(mlo_size_px=(208, 128)) if name == "four-view" else SMALL
    model = {"architecture": name, "base": "random", "arguments": arguments} | model
    return Plan(name="m", model=model, recipe=recipe)


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic") / "n"
    write_clinic(folder, TRAINING_VENDORS["north"], ["test"] * 4, np.random.default_rng(1))
    return folder


@pytest.fixture
def clinic(drawn, tmp_path):
    return shutil.copytree(drawn, tmp_path / "n")


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def predicted(model, out, *inputs):
    results = ResultFolder(out, card_of(model))
    return predict(cases_of(inputs, None), scorer_of(model), results)


@pytest.mark.parametrize("name", NETWORKS)
def test_each_stage_trains_its_own_part_and_saliency_changes_no_score(drawn, tmp_path, name):
    model, cases = base_of(plan_of(name)), read_manifest(drawn / "manifest.csv")[:8]
    stages = STAGES.get(name) or [None]
    training = Training(rounds=len(stages), tiles_per_case=0.5, batch_size=4)
    site = LocalTraining("a", tmp_path, CPU, 0, 1, TileCache(tmp_path / "cache", 10**9))
    before, changed = parse_weights(model.weights)[0], {}
    for number, stage in enumerate(stages, start=1):
        done = site.run_round(work_of(training, number, Mining(enabled=False)), model, cases)
        after = parse_weights(done.weights)[0]
        changed[stage] = {n.split(".")[0] for n in before if not before[n].equal(after[n])}
        assert done.update.set_aside == 0 and done.update.loss > 0
    whole = {tensor.split(".")[0] for tensor in before}
    assert changed == {
        "glam": {"global": {"whole", "scales"}, "local": {"local", "local_head"}, "joint": whole},
        "end2end": {
            "patches": {"features", "patch_head"},
            "top": {"top", "top_head"},
            "whole": whole - {"patch_head"},
        },
    }.get(name, {None: whole})

    (outcomes,) = outcomes_on_same_cases([scorer_of(model)], cases, SetAside())
    predicted(model, tmp_path / "out", *(case.path for case in cases))
    scores = sorted(float(row["score"]) for row in table(tmp_path / "out/predictions.breasts.csv"))
    assert scores == pytest.approx(sorted(probability([o.score for o in outcomes])), abs=1e-5)
    assert len(scores) == 4 and sum(outcome.positive for outcome in outcomes) == 1


def test_loader_processes_change_nothing_and_mining_finds_the_wrong_images(drawn, tmp_path):
    model, cases = density_detector(bias=50), read_manifest(drawn / "manifest.csv")[:8]
    work = work_of(Training(batch_size=4), mining=Mining(first_round=1))
    one, other = (
        LocalTraining("a", tmp_path / str(n), CPU, n, 1).run_round(work, model, cases)
        for n in (0, 1)
    )
    assert one.weights == other.weights and one.update.mined_regions == 6


def test_a_stage_of_patches_needs_boxes(drawn, tmp_path):
    cases = [replace(case, subgroups={}) for case in read_manifest(drawn / "manifest.csv")]
    with pytest.raises(CohortError, match="box_a"):
        LocalTraining("a", tmp_path, CPU, 0, 1).run_round(
            work_of(), base_of(plan_of("end2end")), cases
        )


@pytest.mark.parametrize("name", ["gmic", "four-view"])
def test_missing_repeated_and_unreadable_views(clinic, name):
    model, out = base_of(plan_of(name)), clinic.parent / "out"
    usual = {row.path: row.score for row in predicted(model, clinic.parent / "usual", clinic)}
    (clinic / "n-00-R-MLO.dcm").unlink()
    shutil.copy(clinic / "n-01-L-CC.dcm", clinic / "again")
    damaged = clinic / "n-02-L-CC.dcm"
    damaged.write_bytes(damaged.read_bytes()[:9000])
    thresholds = model.spec.thresholds.replace(operating_probability=0.999)
    rows = predicted(replace(model, spec=model.spec.replace(thresholds=thresholds)), out, clinic)
    assert [row.path for row in rows if row.status != "ok"] == [str(damaged)]
    exams = {row.path.split("-")[-3]: row.exam for row in rows if row.path.endswith("R-CC.dcm")}
    found = {row["exam"]: row for row in table(out / "predictions.exams.csv")}
    assert [(found[exam]["call"], found[exam]["odd_views"]) for exam in exams.values()] == [
        *(("negative", "no R-MLO"), ("negative", "2 of L-CC"), ("", ""), ("negative", ""))
    ]
    breast = (usual[str(clinic / "n-01-L-CC.dcm")] + usual[str(clinic / "n-01-L-MLO.dcm")]) / 2
    breasts = {(r["exam"], r["laterality"]): r for r in table(out / "predictions.breasts.csv")}
    assert float(breasts[exams["01"], "L"]["score"]) == pytest.approx(breast, abs=1e-6)

    set_aside = SetAside()
    cases = read_manifest(clinic / "manifest.csv")[8:]
    (outcomes,) = outcomes_on_same_cases([scorer_of(model)], cases, set_aside)
    assert len(outcomes) == 3 and [path.stem for path in set_aside] == ["n-02-L-CC", "n-02-L-MLO"]


def test_saliency_lies_on_the_mass_in_the_files_own_pixels(clinic):
    save_bundle(clinic.parent / "model", density_detector())
    words = "client", "predict", "model", clinic / "manifest.csv", "--out", "out"
    said = run_json(*words, cwd=clinic.parent)
    assert (len(said["predictions"]), len(said["breasts"]), len(said["exams"])) == (16, 8, 4)
    positive = [row for row in table(clinic / "manifest.csv") if row["label"] == "1"]
    assert {row["path"].split("-")[2] for row in positive} == {"L", "R"}
    for row in positive:
        stem = clinic.parent / "out" / row["path"]
        left, top, right, bottom = map(int, row["box_a"].split())
        overlay = cv2.imread(str(stem.with_suffix(".overlay.png"))).astype(int)
        saliency = tifffile.imread(stem.with_suffix(".heatmap.tif"))
        assert overlay.shape == (880, 640, 3)
        for values in (saliency, overlay[..., 2] - overlay[..., 0]):
            y, x = np.divmod(values.argmax(), values.shape[1]) * np.array(880 / len(values))
            assert left < x < right and top < y < bottom
    assert "predicted before" in run(*words, cwd=clinic.parent).stderr


def test_commands_that_ready_an_archive(clinic):
    (clinic / "n-03-R-CC.dcm").unlink()
    run("client", "manifest", clinic, "--out", clinic / "draft.csv")
    first = table(clinic / "draft.csv")[0]
    assert (first["patient"], first["laterality"], first["view"]) == ("n-00", "L", "CC")
    facts = run_json("client", "inspect", clinic / "n-00-R-MLO.dcm", cwd=clinic.parent)
    assert [facts[key] for key in ("width", "height", "inverted", "view")] == [
        640,
        880,
        False,
        "MLO",
    ]
    rows = [f"{file.name},0," for file in sorted(clinic.glob("*.dcm"))]
    (clinic / "bare.csv").write_text(
        "\n".join(["path,label,box_a", rows[0] + "600 0 630 9", *rows[1:]])
    )
    said = run_json("client", "check", clinic / "bare.csv", cwd=clinic.parent, status=1)
    notes = {note["code"]: note["message"] for note in (*said["problems"], *said["warnings"])}
    assert said["patients"] == 4 and "no R-CC" in notes["odd-views"]
    assert "off the breast" in notes["outlines-off-slide"]


def test_training_and_validating_on_patients_whose_readers_agree(tmp_path):
    seconds = ["100 1500 200 1600", '"101, 1502, 200, 1600"', "300 1500 400 1600", ""]
    rows = ["Path,Label,Exam,Laterality,View,box_a,box_b"]
    rows += [f"{n}.png,1,{n},left,cc,100 1500 200 1600,{box}" for n, box in enumerate(seconds)]
    rows += ["4.png,1,1,L,MLO,10 10 110 110,30 30 130 130", "5.png,1,5,R,CC,,", "6.png,0,6,R,CC,,"]
    (tmp_path / "m.csv").write_text("\n".join(rows))
    cases = read_manifest(tmp_path / "m.csv")

    def kept(band):
        choice = CohortChoice(train_concordance=band)
        return "".join(case.path.stem for case in training_cases(cases, choice, 0))

    assert [*map(kept, (None, "poor", "moderate", "almost perfect"))] == [
        "0123456",
        "012346",
        "0146",
        "06",
    ]
    choice = CohortChoice(validate_concordance="substantial")
    assert len(validation_cases([replace(case, split="val") for case in cases], choice)) == 2
    said = run_json("client", "agreement", tmp_path / "m.csv")
    assert said["patients"] == {"almost perfect": 1, "moderate": 1, "poor": 2, "without boxes": 1}
    for old, new, advice in [
        ("30 30 130 130", "30 30 10 10", "no box"),
        (",L,MLO", ",both,MLO", "laterality 'both'"),
        ("Exam", "Exam ID", "none named `exam`"),
        ("View,box_a", "Projection,Box A", "none named `box_a`"),
    ]:
        (tmp_path / "m.csv").write_text("\n".join(rows).replace(old, new))
        with pytest.raises(ManifestError, match=advice):
            read_manifest(tmp_path / "m.csv")


def test_scores_against_size_and_receptors():
    sizes = ["4", "10", "10,5", "15 mm", "16", "25", "26", "90", ""]
    statuses = ["+", "Negative", "pos", "0", "1", "-", "unknown", "", ""]
    outcomes = [
        Outcome(str(n), True, n, columns={"size_mm": size, "er": status, "her2": "neg"})
        for n, (size, status) in enumerate(zip(sizes, statuses, strict=True))
    ]
    size, er, her2 = associations([*outcomes, replace(outcomes[0], patient="x", positive=False)])
    assert size.p == pytest.approx(kruskal([0, 1], [2, 3], [4, 5], [6, 7]).pvalue)
    assert er.p == pytest.approx(kruskal([0, 2, 4], [1, 3, 5]).pvalue)
    assert (size.adjusted, her2.p) == (2 * size.p, None)
    with pytest.raises(ManifestError, match="number of mm"):
        associations([Outcome("p", True, 0, columns={"size_mm": "2 cm"})])


def test_a_weights_file_that_does_not_fit_has_its_tensors_named(tmp_path):
    tensors = build_network("gmic", SMALL, {"width": 0.125}).state_dict()
    tensors["fusion.bias"], tensors["extra"] = torch.zeros(3), tensors.pop("saliency.weight")
    safetensors.torch.save_file(tensors, tmp_path / "w")
    with pytest.raises(PlanError) as refusal:
        base_of(plan_of("gmic", base=str(tmp_path / "w")))
    assert "fusion.bias: (3,) in the file, and (2,) in the network" in str(refusal.value)
    assert "saliency.weight: missing" in str(refusal.value) and "extra: " in str(refusal.value)


@pytest.mark.parametrize("kept", [0, 300])
def test_a_file_that_has_lost_its_tags_leaves_no_breast_negative(clinic, kept):
    model, lost = density_detector(bias=-1e4), clinic / "IM1"
    lost.write_bytes((clinic / "n-01-L-MLO.dcm").read_bytes()[:kept])
    (clinic / "n-01-L-MLO.dcm").unlink()
    predicted(model, clinic / "out", clinic)
    for name in ("breasts", "exams"):
        rows = [row for row in table(clinic / f"out/predictions.{name}.csv") if row["patient"]]
        assert [row["patient"] for row in rows if not row["call"]] == ["n-01"]
    manifest = clinic / "manifest.csv"
    manifest.write_text(manifest.read_text().replace("n-01-L-MLO.dcm", "IM1"))
    (outcomes,) = outcomes_on_same_cases([scorer_of(model)], read_manifest(manifest), SetAside())
    assert len(outcomes) == 7 and sum(outcome.positive for outcome in outcomes) == 1


def test_an_export_with_raw_twins_and_reports(clinic):
    image = pydicom.dcmread(clinic / "n-00-L-CC.dcm")
    image.PresentationIntentType = "FOR PROCESSING"
    image.save_as(clinic / "twin.dcm")
    image.StudyInstanceUID = "1.2.3"
    image.save_as(clinic / "alone.dcm")
    del image.PixelData, image.Rows
    image.file_meta.MediaStorageSOPClassUID = pydicom.uid.MammographyCADSRStorage
    image.save_as(clinic / "report.dcm")
    names = {case.path.name for case in cases_of([clinic], None)}
    assert {name for name in names if not name.startswith("n-")} == {"alone.dcm"}
    with pytest.raises(ImageError, match="needs a mammography model"):
        Slide(clinic / "n-00-L-CC.dcm")


def test_mistakes_in_a_manifest_of_exams(clinic):
    files = sorted(file.name for file in clinic.glob("*.dcm"))
    (clinic / "m.csv").write_text("\n".join(["path,label,exam", *(f"{f},0,first" for f in files)]))
    with pytest.raises(ManifestError, match="add a `patient` column"):
        read_manifest(clinic / "m.csv")
    rows = [f"{f},{int(f != files[0])},{'R' * (f == files[-3])}," for f in files]
    (clinic / "m.csv").write_text("\n".join(["path,label,laterality,box_a", *rows]) + "9 9 5 5")
    manifest = parse_manifest(clinic / "m.csv")
    said = " ".join(map(str, manifest.problems + check_cases(manifest.cases, Scrutiny()).problems))
    assert all(text in said for text in ("no box", "unlike labels", "both breasts", "is side L"))
