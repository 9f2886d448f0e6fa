import re
from collections import Counter
from pathlib import Path

import openpyxl
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from fedpath.errors import ManifestError, OutlineError
from fedpath.imaging.readers.interface import Header
from fedpath.outlines.asap import asap_xml
from fedpath.outlines.qupath import qupath_geojson
from fedpath_client.cohort.case import Case
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.cohort.splits import assign_splits

CLEAN = """path,label,patient,annotation,split,mpp
a/1.svs,1,007,a/1.xml,train,0.5
a/2.svs,0,7,,test,
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "m.csv").write_bytes(text.encode(encoding))
        return read_manifest(tmp_path / "m.csv")

    return read


def test_a_clean_manifest(read, tmp_path):
    assert read(CLEAN) == [
        Case(tmp_path / "a/1.svs", "007", "positive", tmp_path / "a/1.xml", "train", 0.5),
        Case(tmp_path / "a/2.svs", "7", "negative", None, "test"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("0.5", "0,5"),
        CLEAN.replace(",", "\t"),
        "Our slides, 2026\n\n" + CLEAN.replace("\n", "\n,,,,,\n\n"),
        CLEAN.replace(",", " , ").replace("path", "Path").replace("train", "TRAIN"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace(",1,", ",Macro,").replace(",0,", ",0.0,"),
        CLEAN.replace("test,", "test").replace("0.5", "0.5,,"),
        "\n".join(CLEAN.splitlines()[index] for index in (0, 2, 1)),
    ],
)
def test_as_spreadsheets_save_it(read, text):
    assert read(text) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",1,", ",maybe,", "row 2: label 'maybe' is unknown"),
        (",0,", ",,", "row 3: `label` is empty"),
        (",7,", ",007,", "row 3: patient '007' is in test here but in train in row 2"),
        (",7,", ",,", "row 3: `patient` is empty"),
        ("a/2.svs", "b/../a/1.svs", "row 3: 'b/../a/1.svs' is also in row 2"),
        ("0.5", "500", "row 2: mpp '500'"),
        ("0.5", "0,5", "row 2 has more cells"),
        ("patient", "Patient ID", "none named `patient`"),
        ("annotation", "anotation", "none named `annotation`"),
        ("path", "file", "no header row with a `path` column"),
        ("label", "diagnosis", "no `label` column"),
        ("mpp", "label", "two columns named `label`"),
    ],
)
def test_a_fault_names_its_row_or_column(read, old, new, message):
    with pytest.raises(ManifestError, match=re.escape(message)):
        read(CLEAN.replace(old, new))


def test_another_encoding_is_refused_with_the_fix(read):
    with pytest.raises(ManifestError, match="CSV UTF-8"):
        read(CLEAN.replace("007", "Zoë"), "cp1252")


@given(st.text(alphabet='pathlbe01,;"\n\r\0 /.'))
def test_any_text_gives_cases_or_a_manifest_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "fuzz.csv"
    path.write_text("path,label\n" + text)
    try:
        assert all(case.label for case in read_manifest(path))
    except ManifestError as error:
        assert "fuzz.csv" in str(error)


def test_itc_is_negative_but_its_tissue_is_not_known_to_be_normal(read):
    (case,) = read("path,label\na.svs,ITC")
    assert not case.positive and not case.fully_outlined


@pytest.mark.parametrize(
    ("label", "areas", "message"),
    [
        ("negative", [(0, 0, 9, 9)], "labelled negative"),
        ("positive", [], "outlines no tumour"),
        ("positive", [(0, 0, 9, 9), (500, 0, 600, 9)], "off the slide"),
    ],
)
def test_outlines_that_contradict_the_row_are_refused(tmp_path, label, areas, message):
    (tmp_path / "a.xml").write_bytes(asap_xml([("", shapely.box(*box)) for box in areas]))
    with pytest.raises(OutlineError, match=message):
        Case(Path("a.svs"), "p", label, tmp_path / "a.xml").read_tumour(Header("", 100, 100))


def cohort(labels):
    return [
        Case(Path(str(i)), str(i), "positive" if x else "negative") for i, x in enumerate(labels)
    ]


def test_splits_are_stratified():
    splits = assign_splits(cohort([True] * 20 + [False] * 100), {})
    assert Counter(splits[str(i)] for i in range(20)) == {"train": 14, "val": 3, "test": 3}
    assert Counter(splits.values()) == {"train": 84, "val": 18, "test": 18}


@given(st.lists(st.booleans(), max_size=40), st.lists(st.booleans(), max_size=40))
def test_new_rows_and_new_labels_never_move_a_patient(before, after):
    known = assign_splits(cohort(before), {})
    assert assign_splits(cohort(before)[::-1], {}) == known
    assert known.items() <= assign_splits(cohort(after), known).items()


def test_a_workbook_reads_as_its_csv(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet()
    sheet.append(["Our slides"])
    sheet.append(["Path", "label", "patient", "annotation", "split", "mpp"])
    sheet.append(["a\\1.svs", 1, 7, "a/1.xml", "train", 0.5])
    sheet.append(["a/2.svs", 0.0, 7, None, "test"])
    sheet["C3"].number_format = "000"
    book.save(tmp_path / "m.xlsx")
    assert read_manifest(tmp_path / "m.xlsx") == read(CLEAN)
    (tmp_path / "m.xlsx").write_text(CLEAN)
    with pytest.raises(ManifestError, match="not an XLSX workbook"):
        read_manifest(tmp_path / "m.xlsx")


def test_qupath_outlines_land_on_the_tissue_when_the_scan_starts_elsewhere(tmp_path):
    slide, lesion = Header("", 9000, 9000, bounds_origin=(5000, 7000)), (5100, 7100, 5200, 7300)
    (tmp_path / "a.geojson").write_bytes(qupath_geojson([("", shapely.box(*lesion))], (5000, 7000)))
    (tmp_path / "a.xml").write_bytes(asap_xml([("", shapely.box(*lesion))]))
    for name in ("a.geojson", "a.xml"):
        assert Case(Path(), "p", "positive", tmp_path / name).read_tumour(slide).bounds == lesion


def test_the_groups_file_beside_the_manifest_applies_to_its_cases(read, tmp_path):
    (before, _) = read(CLEAN)
    (tmp_path / "groups.toml").write_text('tumour = ["Karzinom"]')
    (after, _) = read(CLEAN)
    assert after.groups.meaning(" karzinom") == "tumour" and after.revision() != before.revision()


def test_patients_that_differ_only_in_letter_case_are_ambiguous(read):
    with pytest.raises(ManifestError, match="row 3: patient 'p7' is elsewhere 'P7'"):
        read("path,label,patient\na.svs,0,P7\nb.svs,0,p7")
