import csv
import shutil
from collections import Counter

import h5py
import numpy as np
import pytest
from PIL import Image

from fedpath.errors import ManifestError
from fedpath.imaging.patch import read_patch
from fedpath_client.cohort.manifest import read_manifest
from fedpath_server.demo.hospitals import write_pyramid
from helpers import PATCHES, run, run_json, texture, write_dicom


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def drafted(folder, layout):
    assert run_json("client", "manifest", folder)["layout"] == layout
    return {case.path.stem: case for case in read_manifest(folder / "manifest.csv")}


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_class_named_folders(tmp_path):
    touch(tmp_path, *(f"Train/{kind}/{kind}{i}.jpg" for kind in ("Tumor", "0") for i in range(10)))
    touch(tmp_path, "test/normal/=é.png", "test/normal/._junk.png", "test/Thumbs.db")
    assert len(read_manifest(tmp_path)) == 21
    cases = drafted(tmp_path, "folders")
    expected = {("train", 0): 8, ("train", 1): 8, ("val", 0): 2, ("val", 1): 2, ("test", 0): 1}
    assert Counter((case.split, case.positive) for case in cases.values()) == expected
    assert cases["Tumor3"].positive and cases["=é"].path.exists()
    assert "is left as it is" in run("client", "manifest", tmp_path, status=1).stderr


def test_an_untidy_archive_is_drafted_without_guessing(tmp_path):
    archive = tmp_path / "archive"
    touch(archive, "=a.svs", "marks/=a.xml", "x/b.ndpi", "y/b.ndpi", "x/b.geojson", "stray.xml")
    touch(archive, "c.ome.tif", "c.ome.tif.geojson", "README")
    write_pyramid(archive / "bare", texture(128, 128), 0.5)
    write_dicom(archive / "scan", texture(128, 128), 0.5)
    notes = run("client", "manifest", archive).stdout
    assert "stray.xml" in notes and "blank in 6 rows" in notes
    assert {row["path"]: row["annotation"] for row in rows_of(archive / "manifest.csv")} == {
        "'=a.svs": "marks/=a.xml",
        "c.ome.tif": "c.ome.tif.geojson",
        "scan": "",
        "bare": "",
        "x/b.ndpi": "x/b.geojson",
        "y/b.ndpi": "",
    }
    run("client", "manifest", archive, "--out", tmp_path / "elsewhere/m.csv")
    here, there = (tmp_path / name for name in ("archive/manifest.csv", "elsewhere/m.csv"))
    cases = read_manifest(here, labelled=False)
    assert [c.files for c in cases] == [c.files for c in read_manifest(there, labelled=False)]
    assert all(path.exists() for case in cases for path in case.files)


def test_a_slide_without_a_suffix_is_found_beside_a_dicom_slide(tmp_path):
    write_dicom(tmp_path / "scan", texture(128, 128), 0.5)
    write_pyramid(tmp_path / "scan/bare", texture(128, 128), 0.5)
    assert [case.path.name for case in read_manifest(tmp_path, labelled=False)] == ["scan", "bare"]


def test_kaggles_table(tmp_path):
    touch(tmp_path, "train/00aa.tif", "train/1e5.tif", "test/ffff.tif")
    (tmp_path / "train_labels.csv").write_text("id,label\n00aa,0\n1e5,1\n")
    direct = read_manifest(tmp_path / "train_labels.csv")
    assert [(c.path, c.positive) for c in direct] == [
        (tmp_path / "train/00aa.tif", False),
        (tmp_path / "train/1e5.tif", True),
    ]
    assert list(drafted(tmp_path, "Kaggle").values()) == direct


def test_patchcamelyons_hdf5_files(tmp_path):
    patches = np.stack([texture(96, 96, seed) for seed in range(4)])
    for split in ("valid", "test"):
        stem = tmp_path / f"camelyonpatch_level_2_split_{split}"
        with h5py.File(f"{stem}_x.h5", "w") as x, h5py.File(f"{stem}_y.h5", "w") as y:
            x.create_dataset("x", data=patches, compression="gzip")
            y["y"] = np.array([0, 1, 1, 0], np.uint8).reshape(4, 1, 1, 1)
        meta = "".join(f"{i},0,0,False,False,{split}_{i // 2}\n" for i in range(4))
        header = ",coord_y,coord_x,tumor_patch,center_tumor_patch,wsi\n"
        stem.with_name(f"{stem.name}_meta.csv").write_text(header + meta)
    run("client", "manifest", tmp_path)
    cases = read_manifest(tmp_path / "manifest.csv")[4:]
    assert cases == read_manifest(tmp_path / "camelyonpatch_level_2_split_valid_x.h5")
    assert [(c.patient, c.positive, c.split) for c in cases[1:3]] == [
        ("valid_0", True, "val"),
        ("valid_1", True, "val"),
    ]
    assert (np.stack([read_patch(case.path, PATCHES) for case in cases]) == patches).all()
    (tmp_path / "camelyonpatch_level_2_split_test_y.h5").write_text("not unpacked")
    with pytest.raises(ManifestError, match="not an HDF5 file"):
        read_manifest(tmp_path)


def test_camelyon16(data, tmp_path):
    touch(tmp_path, *(f"testing/images/test_{n:03}.tif" for n in range(1, 131)))
    touch(
        tmp_path,
        *(f"training/{k}/{k}_{n:03}.tif" for k in ("normal", "tumor") for n in range(1, 11)),
    )
    touch(tmp_path, "training/lesion_annotations/tumor_001.xml", "masks/tumor_001_mask.tif")
    shutil.copy(
        data / "annotations/slide_labels/camelyon16_reference.csv",
        tmp_path / "testing/reference.csv",
    )
    cases = drafted(tmp_path, "CAMELYON16")
    counts = Counter((case.split, case.positive) for case in cases.values())
    assert (counts["test", 1], counts["test", 0], counts["train", 1], counts["val", 0]) == (
        49,
        80,
        8,
        2,
    )
    assert "test_049" not in cases and not cases["test_114"].complete
    assert cases["tumor_001"].annotation.name == "tumor_001.xml"


def test_camelyon17(data, tmp_path):
    touch(
        tmp_path,
        *(f"centre_{p // 20}/patient_{p:03}_node_{n}.tif" for p in range(100) for n in range(5)),
    )
    shutil.copy(
        data / "annotations/slide_labels/camelyon17_stage_labels.csv", tmp_path / "stage_labels.csv"
    )
    cases = drafted(tmp_path, "CAMELYON17").values()
    assert Counter(case.label for case in cases) == {"negative": 313, "itc": 35, "positive": 152}
    assert len({case.patient for case in cases}) == 100


def test_real_kaggle_patches_are_read(data):
    for path in (data / "patches/kaggle_tif_unlabelled").iterdir():
        assert (read_patch(path, PATCHES) == np.asarray(Image.open(path))).all()


def test_splits_and_folds_are_by_patient_stratified_and_kept_when_rows_are_added(tmp_path):
    lines = [f"{p}-{n}.svs,{p % 2},{p},lobular" for p in range(80) for n in range(2)]
    (tmp_path / "a.csv").write_text("\n".join(["path,label,patient,subtype", *lines]))
    run("client", "split", "a.csv", "--folds", 4, "--out", "b.csv", cwd=tmp_path)
    first = rows_of(tmp_path / "b.csv")
    assert len({(row["patient"], row["split"], row["fold"]) for row in first}) == 80
    folds = Counter((row["label"], row["fold"]) for row in first if row["split"] != "test")
    assert len(folds) == 8 and set(folds.values()) <= {16, 18}
    assert {row["fold"] for row in first if row["split"] == "test"} == {""}

    with (tmp_path / "b.csv").open("a") as file:
        file.write("new.svs,1,99,ductal,,\n7-2.svs,1,7,lobular,,\n")
    run("client", "split", "b.csv", "--folds", 4, "--out", "c.csv", cwd=tmp_path)
    *kept, new, seventh = rows_of(tmp_path / "c.csv")
    assert kept == first and new["split"] and seventh == first[14] | {"path": "7-2.svs"}
