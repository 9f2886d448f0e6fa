import shutil

import numpy as np
import pytest
import shapely
import tifffile
from PIL import Image

from fedpath.outlines.asap import asap_xml
from fedpath_client.checking.machine import check_device, check_disk
from fedpath_server.demo.hospitals import write_pyramid
from helpers import corrupt_tile, read_tumour, run, run_json, texture, write_patch_site


def found(problems):
    return [
        (problem["row"], problem["code"]) for problem in problems if problem["code"] != "no-gpu"
    ]


def test_a_sound_cohort_has_no_problem_and_gets_a_contact_sheet(hospital, tmp_path):
    report = run_json("client", "check", hospital / "manifest.csv", "--plan", "demo", cwd=tmp_path)
    assert [report[key] for key in ("cases", "positives", "patients", "problems")] == [
        12,
        6,
        12,
        [],
    ]
    assert found(report["warnings"]) == [(None, "few-patients")]
    (sheet,) = report["contact_sheets"]
    pixels = np.asarray(Image.open(tmp_path / sheet))
    for colour in ((0, 150, 60), (255, 215, 0)):
        assert (pixels == colour).all(axis=2).sum() > 1000


def test_every_problem_is_found_in_one_pass(tmp_path):
    for index in range(12):
        pixels = np.full((512, 512, 3), 243, np.uint8)
        pixels[:256] = texture(256, 512, index)
        write_pyramid(tmp_path / f"{index}.tif", pixels, 2.0)
    boxes = {"on": (9, 9, 99, 99), "off": (900, 0, 999, 99), "glass": (9, 400, 99, 499)}
    for name, box in boxes.items():
        (tmp_path / f"{name}.xml").write_bytes(asap_xml([("", shapely.box(*box))]))
    (tmp_path / "odd.xml").write_text((tmp_path / "on.xml").read_text().replace("Tumor", "Odd"))
    (tmp_path / "junk.svs").write_text("junk")
    tifffile.imwrite(tmp_path / "bare.tif", texture(256, 256), tile=(64, 64))
    write_pyramid(tmp_path / "blank.tif", np.full((256, 256, 3), 243, np.uint8), 2.0)
    shutil.copy(tmp_path / "0.tif", tmp_path / "copy.tif")
    corrupt_tile(tmp_path / "9.tif")
    rows = {
        "0.tif,0,a,,train": [],
        "1.tif,1,b,on.xml,train": [],
        "2.tif,maybe,c,,later": ["bad-cell", "bad-cell"],
        "./1.tif,1,d,,train": ["duplicate-file"],
        "3.tif,0,a,,val": ["split-leak"],
        "copy.tif,0,e,,test": ["split-leak"],
        "gone.svs,1,f,gone.xml,train": ["file-missing", "file-missing"],
        "junk.svs,1,g,odd.xml,train": ["image-unreadable", "unknown-group"],
        "bare.tif,0,h,,train": ["bad-resolution"],
        "blank.tif,0,i,,train": ["no-tissue"],
        "4.tif,0,j,on.xml,train": ["label-conflict"],
        "5.tif,1,k,off.xml,train": ["outlines-off-slide"],
        "6.tif,1,l,junk.svs,train": ["outlines-unreadable"],
        "9.tif,0,m,,train": ["image-damaged"],
        "7.tif,1,n,glass.xml,train": [],
        "8.tif,1,o,,train": [],
    }
    (tmp_path / "m.csv").write_text("\n".join(["path,label,patient,annotation,split", *rows]))
    report = run_json("client", "check", "m.csv", cwd=tmp_path, status=1)
    expected = [(row, code) for row, codes in enumerate(rows.values(), start=2) for code in codes]
    assert found(report["problems"]) == expected
    assert found(report["warnings"])[:2] == [(16, "outlines-off-tissue"), (17, "no-outlines")]


def test_many_patches_are_checked_in_worker_processes(tmp_path):
    folder = write_patch_site(tmp_path / "site", ["train"] * 210, 0)
    Image.fromarray(texture(64, 64)).save(folder / "SECRET-205.png")
    text = (folder / "manifest.csv").read_text().replace("patient,", "note,")
    (folder / "manifest.csv").write_text(text)
    report = run_json(
        "client", "check", "site/manifest.csv", "--plan", "pcam", cwd=tmp_path, status=1
    )
    assert found(report["problems"]) == [(207, "patch-size")]
    assert (None, "no-patient-column") in found(report["warnings"])


def test_a_deep_check_finds_any_corrupt_tile(tmp_path):
    write_pyramid(tmp_path / "s.tif", texture(1024, 1024), 2.0)
    corrupt_tile(tmp_path / "s.tif", 13)
    report = run_json("client", "inspect", "s.tif", "--deep", cwd=tmp_path, status=1)
    assert found(report["problems"]) == [(None, "image-damaged")]


def test_the_machine(tmp_path):
    assert [problem.code for problem in check_disk(tmp_path, 1e9)] == ["low-disk"]
    assert [problem.code for problem in check_device("cuda:99")] == ["bad-device"]
    assert list(check_device("cpu")) == []


def test_inspect(hospital, tmp_path):
    slide, outlines = hospital / "north-01.tif", hospital / "north-01.xml"
    options = "--annotation", outlines, "--export", "a.geojson"
    report = run_json("client", "inspect", slide, *options, cwd=tmp_path)
    assert (report["width"], report["height"], report["mpp"]) == (640, 640, 2.0)
    assert (tmp_path / report["picture"]).exists()
    exported = run_json("client", "inspect", "a.geojson", cwd=tmp_path)
    assert exported["tumor_area_px"] == pytest.approx(read_tumour(outlines).area)
    assert exported["groups"]["Tumor"]["meaning"] == "tumour"

    tifffile.imwrite(tmp_path / "bare.tif", texture(256, 256), tile=(64, 64))
    assert run_json("client", "inspect", "bare.tif", cwd=tmp_path, status=1)["mpp"] is None
    assert "mpp: 0.5" in run("client", "inspect", "bare.tif", "--mpp", 0.5, cwd=tmp_path).stdout
