"""The commands that need no hub."""

import csv
import json
import shutil

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from fedpath.errors import CaseError
from fedpath.outlines.asap import asap_xml
from fedpath_client.evaluation.external import read_detections
from fedpath_server.demo.hospitals import write_pyramid
from helpers import (
    YELLOW,
    corrupt_tile,
    random_model,
    read_tumour,
    run,
    run_json,
    save_bundle,
    texture,
    write_dicom,
    yellow_detector,
)

LESION = (320, 128, 512, 320)


@pytest.fixture
def work(tmp_path):
    """A bundle that finds yellow, a slide with a yellow lesion, and one without."""
    save_bundle(tmp_path / "model", yellow_detector())
    (tmp_path / "slides").mkdir()
    pixels = texture(448, 640)
    write_pyramid(tmp_path / "slides/clear.tif", pixels, 2.0)
    pixels[128:320, 320:512] = YELLOW
    write_pyramid(tmp_path / "slides/marked.tif", pixels, 2.0)
    (tmp_path / "slides/marked.xml").write_bytes(asap_xml([("", shapely.box(*LESION))]))
    (tmp_path / "m.csv").write_text(
        "path,label,annotation,split\n"
        "slides/clear.tif,0,,test\nslides/marked.tif,1,slides/marked.xml,test\n"
    )
    return tmp_path


def table(folder):
    with (folder / "predictions.csv").open() as file:
        return {row["path"]: row for row in csv.DictReader(file)}


def test_predict_writes_files_that_score_as_evaluate_does(work):
    run("client", "predict", "model", "slides", "--out", "out", cwd=work)
    clear, marked = table(work / "out").values()
    assert (clear["call"], marked["call"], marked["detections"]) == ("negative", "micro", "1")
    assert float(marked["score"]) > 0.9 and float(clear["score"]) == 0
    outline = read_tumour(work / "out/marked.detections.xml")
    assert outline.bounds == pytest.approx(LESION, abs=16)
    geojson = json.loads((work / "out/marked.detections.geojson").read_text())
    assert shapely.geometry.shape(geojson["features"][0]["geometry"]).equals(outline)
    heatmap = tifffile.imread(work / "out/marked.heatmap.tif")
    assert heatmap.shape == (28, 40) and heatmap[14, 26] > 0.9 > 0.1 > heatmap[14, 5]
    overlay = np.asarray(Image.open(work / "out/marked.overlay.png"))
    assert overlay[358, 665, 1] < 230 and overlay[358, 665, 2] < 50 < overlay[358, 100, 2]

    evaluated = run_json("client", "evaluate", "model", "m.csv", cwd=work)
    scored = run_json("client", "score", "m.csv", "--detections", "out", cwd=work)
    needing_heatmaps = {"patch_auc", "kappa", "sizes", "stages"}
    assert {name for name in scored if scored[name] != evaluated[name]} == {
        name + ending for name in needing_heatmaps for ending in ("", "_reason")
    }
    assert evaluated["patch_auc"]["value"] > 0.99
    assert evaluated["sizes"] == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]
    assert (evaluated["auc"]["value"], evaluated["froc"]["value"], evaluated["lesions"]) == (
        1,
        1,
        1,
    )


def test_a_failed_case_is_never_negative_and_no_output_is_overwritten(work):
    (work / "slides/other").mkdir()
    shutil.copy(work / "slides/clear.tif", work / "slides/other/marked.tif")
    shutil.copy(work / "slides/clear.tif", work / "slides/=cmd.tif")
    (work / "slides/broken.svs").write_text("not a slide")
    Image.fromarray(np.full((96, 96, 3), YELLOW, np.uint8)).save(work / "patch.png")
    run("client", "predict", "model", "slides", "--out", "out", cwd=work, status=3)
    run("client", "predict", "model", "patch.png", "gone.svs", "--out", "out", cwd=work, status=3)

    rows = {path.removeprefix(f"{work}/"): row for path, row in table(work / "out").items()}
    for name in ("slides/broken.svs", "gone.svs"):
        assert (rows[name]["status"], rows[name]["call"], rows[name]["score"]) == ("failed", "", "")
    assert rows["patch.png"]["call"] == "positive"
    assert rows["slides/=cmd.tif"]["files"] == "'=cmd"
    assert rows["slides/marked.tif"]["files"] != rows["slides/other/marked.tif"]["files"]
    assert len(list((work / "out").glob("marked*.overlay.png"))) == 2

    save_bundle(work / "second", random_model())
    refusal = run("client", "predict", "second", "slides", "--out", "out", cwd=work, status=1)
    assert "another model" in refusal.stderr


def test_a_missing_detection_file_sets_the_slide_aside(work):
    (work / "found").mkdir()
    (work / "found/marked.csv").write_text("\ufeffProbability;X;Y\r\n0,9;400;200\r\n")
    result = run_json("client", "score", "m.csv", "--detections", "found", cwd=work, status=3)
    assert result["cases"] == 1 and result["auc"] is None and result["auc_reason"]
    assert "clear.csv" in result["set_aside"][0]["problem"]


@pytest.mark.parametrize("row", ['0.9,"81,904",7', "0,9;81.904;7", "1.2,3,4", "0.5,3", "nan,3,4"])
def test_an_ambiguous_or_faulty_detection_is_refused(tmp_path, row):
    (tmp_path / "d.csv").write_text(row)
    with pytest.raises(CaseError, match=r"d\.csv"):
        read_detections(tmp_path / "d.csv")


def test_score_agrees_with_the_official_convention_on_real_outlines(data):
    case = data / "froc_case"
    expected = json.loads((case / "expected.json").read_text())
    options = "--detections", case / "detections", "--froc", "camelyon16"
    result = run_json("client", "score", case / "manifest.csv", *options)
    for name in ("auc", "froc"):
        assert result[name]["value"] == pytest.approx(expected[name], abs=1e-4)
    for name in ("lesions", "false_positives"):
        assert result[name] == expected[name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("client predict slides slides --out out", "is not a bundle"),
        ("client evaluate model slides/clear.tif", "not UTF-8"),
        ("client evaluate model m.csv --split val", "has no val cases"),
        ("client start", "is not a site's folder"),
        ("client init site --invite m.csv --manifest m.csv", "not valid JSON"),
        ("server status", "is not a hub's folder"),
        ("server init hub --address example.org", "is not HOST:PORT"),
        ("server run m.csv", "not valid TOML"),
        ("server simulate pcam --train slides --holdout slides --out out", "no manifest.csv"),
    ],
)
def test_bad_input_gets_a_message(work, arguments, message):
    assert message in run(*arguments.split(), cwd=work, status=1).stderr


def test_a_damaged_slide_may_be_positive_but_is_never_negative(work):
    for name in ("clear", "marked"):
        corrupt_tile(work / f"slides/{name}.tif")
    write_dicom(work / "slides/scan", texture(256, 256), 2.0)
    Image.fromarray(np.full((300, 300, 3), YELLOW, np.uint8)).save(work / "slides/flat.png")
    run("client", "predict", "model", "slides", "--mpp", 2, "--out", "out", cwd=work, status=3)
    rows = {row["files"]: row for row in table(work / "out").values()}
    assert {name: (row["status"], row["call"]) for name, row in rows.items()} == {
        "clear": ("partial", ""),
        "marked": ("partial", "micro"),
        "flat": ("ok", "micro"),
        "scan": ("ok", "negative"),
    }
    assert not (work / "out/clear.csv").exists()
    assert (
        0.2 < float(rows["clear"]["unanalysed_share"]) < 0.5
        and "damaged" in rows["clear"]["problem"]
    )


def test_mpp_on_the_command_line_never_overrides_a_files_own(work):
    Image.fromarray(texture(900, 900)).save(work / "slides/flat.png")
    run("client", "predict", "model", "slides", "--mpp", 0.5, "--out", "out", cwd=work)
    rows = {row["files"]: (row["mpp"], row["call"]) for row in table(work / "out").values()}
    assert (rows["flat"], rows["marked"]) == (("0.5", "negative"), ("2.0", "micro"))


def test_score_takes_neither_a_namesakes_detections_nor_stale_ones(work):
    (work / "early").mkdir()
    shutil.copy(work / "slides/clear.tif", work / "early/marked.tif")
    run("client", "predict", "model", "early", "slides", "--out", "out", cwd=work)
    score = "client", "score", "m.csv", "--detections", "out"
    assert run_json(*score, cwd=work)["auc"]["value"] == 1

    (work / "slides/marked.tif").write_text("lost")
    run("client", "predict", "model", "slides", "--out", "out", cwd=work, status=3)
    assert run_json(*score, cwd=work, status=3)["cases"] == 1
    assert not list((work / "out").glob("marked-*")) and (work / "out/marked.csv").exists()
