"""Reading mammograms, finding the breast, and two readers' agreement."""

from dataclasses import replace

import cv2
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid

from fedpath.errors import ImageError
from fedpath.mammography.agreement import Agreement, agreement, concordance, iou
from fedpath.mammography.breast import breast_mask, fitted_breast, over_original
from fedpath.mammography.cache import BreastCache
from fedpath.mammography.reading import WHITE, Mammogram, read_mammogram
from fedpath.mammography.tags import Tags, is_mammogram, tags_of
from fedpath.plan.mammography import WholeImageClahe
from fedpath_server.demo.phantoms import Anatomy, draw_view
from fedpath_server.demo.vendors import write_dicom

VIEW, BOX = draw_view(Anatomy(1, 1, "malignant", 40, 0.5), "MLO", np.random.default_rng(0))
STORED = (VIEW / VIEW.max() * 4095).round().astype(np.uint16)
SHOWN = (STORED * (WHITE / 4095)).round()
SIZE = (368, 240)


def dicom(folder, stored=STORED, syntax=uid.ExplicitVRLittleEndian, inverted=False, **tags):
    write_dicom(folder / "image.dcm", stored, 12, syntax, inverted, tags)
    return folder / "image.dcm"


def prepared(path):
    return fitted_breast(path, read_mammogram(path), SIZE, WholeImageClahe())


def table(first, values, bits):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(values), first, bits])
    item.add_new("LUTData", "OW", np.asarray(values, "<u2").tobytes())
    return [item]


@pytest.mark.parametrize("inverted", [False, True])
@pytest.mark.parametrize(
    "syntax",
    [
        *(uid.ImplicitVRLittleEndian, uid.RLELossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless),
        *(uid.JPEG2000Lossless, uid.JPEGExtended12Bit),
    ],
)
def test_every_encoding_gives_the_same_image_and_half_a_file_gives_none(tmp_path, syntax, inverted):
    path = dicom(tmp_path, 4095 - STORED if inverted else STORED, syntax, inverted)
    image = read_mammogram(path)
    loss = 200 if syntax == uid.JPEGExtended12Bit else 0.01
    assert image.inverted == inverted and np.abs(image.pixels - SHOWN).mean() < loss
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ImageError, match="again"):
        read_mammogram(path)


def test_a_window_applies_after_the_rescale_and_before_the_inversion(tmp_path):
    tags = {"RescaleSlope": 2, "RescaleIntercept": -100, "WindowWidth": [2001, 50]}
    path = dicom(tmp_path, inverted=True, WindowCenter=[3000.5, 9], **tags)
    expected = 1 - ((2.0 * STORED - 100 - 2000) / 2000).clip(0, 1)
    assert np.abs(read_mammogram(path).pixels - expected * WHITE).max() <= 1


@pytest.mark.parametrize(("key", "bits"), [("VOI", 8), ("VOI", 16), ("Modality", 16)])
def test_lookup_tables(tmp_path, key, bits):
    curve = (np.linspace(0, 1, 3000) ** 2 * (2**bits - 1)).round()
    path = dicom(tmp_path, **{f"{key}LUTSequence": table(500, curve, bits)})
    expected = curve[(STORED.astype(int) - 500).clip(0, 2999)] / curve.max() * WHITE
    assert np.abs(read_mammogram(path).pixels - expected).max() <= 1


@pytest.mark.parametrize("highest", [4095, 3000, 1500])
def test_a_png_reaches_the_model_alike_whatever_range_it_uses(tmp_path, highest):
    twelve = (STORED * (highest / 4095)).round().astype(np.uint16)
    full = (twelve * (WHITE / 4095)).round().astype(np.uint16)
    exports = {"12": twelve, "16": full, "shifted": twelve << 4, "rgb": np.dstack([full] * 3)}
    for name, pixels in exports.items():
        cv2.imwrite(str(tmp_path / f"{name}.png"), pixels)
    usual = prepared(dicom(tmp_path, twelve)).pixels
    assert all(np.array_equal(prepared(tmp_path / f"{name}.png").pixels, usual) for name in exports)
    cv2.imwrite(str(tmp_path / "8.png"), (full >> 8).astype(np.uint8))
    assert np.corrcoef(prepared(tmp_path / "8.png").pixels.ravel(), usual.ravel())[0, 1] > 0.98


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"ImageLaterality": "R", "ViewPosition": "MLO"}, ("R", "MLO")),
        ({"Laterality": "L", "PatientOrientation": "CC"}, ("L", "CC")),
        ({"ViewPosition": "", "PatientOrientation": ["P", "FL"]}, ("", "MLO")),
        ({"PatientOrientation": ["A", "R"]}, ("", "CC")),
        ({"ViewPosition": "LCC"}, ("", "CC")),
        ({}, ("", "")),
    ],
)
def test_side_and_view(tmp_path, tags, expected):
    path = dicom(tmp_path, STORED[:8, :8], PatientID="007", **tags)
    assert is_mammogram(path) and tags_of(path) == Tags("007", "", *expected)


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"NumberOfFrames": 2}, "several frames"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "raw image"),
        ({"Modality": "CR", "BodyPartExamined": "CHEST"}, "not a breast"),
        ({"Modality": "US", "BodyPartExamined": "BREAST"}, "not a mammogram"),
        ({"WindowCenter": 9000, "WindowWidth": 10}, "blank"),
        ({"Rows": 60000}, "too large"),
        ({"PhotometricInterpretation": "MONOCHROME1"}, "white background"),
    ],
)
def test_what_a_model_must_not_judge(tmp_path, tags, reason):
    with pytest.raises(ImageError, match=reason):
        prepared(dicom(tmp_path, **tags))


@given(st.booleans(), st.booleans(), st.integers(0, 200), st.integers(0, 90))
def test_any_way_round_gives_one_breast_and_saliency_finds_its_way_back(left, down, across, above):
    pixels = np.pad(SHOWN.astype(np.uint16), ((above, 0), (0, across)))
    pixels[20:40, 430:470] = WHITE  # a marker, inside the breast's bounding box
    x, y = (BOX[0] + BOX[2]) / 2, (BOX[1] + BOX[3]) / 2 + above
    pixels = pixels[:: -1 if down else 1, :: -1 if left else 1].copy()
    mass = np.array([pixels.shape[1] - x if left else x, len(pixels) - y if down else y])
    usual = fitted_breast("", Mammogram(SHOWN.astype(np.uint16), ""), SIZE, None)
    breast = fitted_breast("", Mammogram(pixels, "", upside_down=down), SIZE, None)
    assert np.corrcoef(breast.pixels.ravel(), usual.pixels.ravel())[0, 1] > 0.95
    assert not breast.pixels[:40, 150:].any()
    column, row = breast.placed(mass).astype(int)
    assert breast.pixels[row, column] > 0.8 * WHITE
    assert breast.in_original(breast.placed(mass)) == pytest.approx(mass)
    spot = np.zeros(SIZE, np.float32)
    spot[row - 2 : row + 3, column - 2 : column + 3] = 1
    rows, columns = np.nonzero(over_original(spot, breast, 4) > 0.5)
    assert (np.array([columns.mean(), rows.mean()]) + 0.5) * 4 == pytest.approx(mass, abs=4)


def test_the_cache_is_bounded_and_outlasts_damage(tmp_path):
    breast = replace(prepared(dicom(tmp_path)), pixels=np.ones((50, 50), np.uint16))
    cache, made = BreastCache(tmp_path / "cache", 64 * 13_000), []
    for key in [*range(300), 299]:
        found = cache.fetch(str(key), lambda: made.append(1) or breast)
    assert len(made) == 300 and np.array_equal(found.placement, breast.placement)
    files = list(cache.folder.glob("*/*"))
    assert cache.max_bytes / 2 < sum(file.stat().st_size for file in files) <= cache.max_bytes
    for file in files:
        file.write_bytes(file.read_bytes()[:3000])
    assert cache.fetch("299", lambda: breast) is breast


def test_concordance_check_values():
    one, other = np.array([100, 100, 200, 200]), np.array([120, 120, 220, 220])
    lower = np.array([0, 1400, 0, 1400])
    assert concordance(one, other) == pytest.approx(0.925926, abs=1e-6)
    assert concordance(one + lower, other + lower) == pytest.approx(0.999594, abs=1e-6)
    assert iou(one, other) == pytest.approx(6400 / 13600)
    bands = [Agreement(ccc, 1).band for ccc in (0.8999, 0.9, 0.95, 0.99)]
    assert bands == ["poor", "moderate", "substantial", "almost perfect"]
    near, beside = (100, 1500, 200, 1600), (200, 1500, 300, 1600)
    assert agreement([near], [near]) == pytest.approx((1, 1))
    assert agreement([near], [beside]) == agreement([near], [near, beside]) == (0, 0)
    assert agreement([near], []).band == "poor"


@pytest.mark.parametrize(
    ("name", "shape", "whose", "marker"),
    [
        ("cbis_ddsm/Mass-Test_P_00820_LEFT_CC.dcm", (4736, 2624), ("L", "CC"), (0.93, 0.1)),
        ("dicom_encodings/MG1_JPLY.dcm", (4664, 3064), ("L", "MLO"), (0.7, 0.1)),
        ("dicom_encodings/MG1_J2KI.dcm", (4664, 3064), ("L", "MLO"), (0.7, 0.1)),
        ("nyu_png/0_R-MLO.png", (2650, 1006), ("R", "MLO"), (0.02, 0.17)),
    ],
)
def test_public_mammograms(data, name, shape, whose, marker):
    path = data / "mammograms" / name
    image, tags = read_mammogram(path), tags_of(path)
    assert (image.pixels.shape, tags.laterality, tags.view) == (shape, *whose)
    mask = breast_mask(path, image)
    assert 0.25 < mask.mean() < 0.85
    x, y = (int(share * side) for share, side in zip(marker, mask.shape[::-1], strict=True))
    assert not mask[y, x]


def test_a_public_radiograph_decodes_exactly_and_is_no_mammogram(data):
    paths = [data / f"mammograms/dicom_encodings/RG3_{name}.dcm" for name in ("JPLL", "J2KR")]
    one, other = map(read_mammogram, paths)
    stored = pydicom.dcmread(paths[1]).pixel_array
    assert stored.sum() == 1030616989 and one.inverted and np.array_equal(one.pixels, other.pixels)
    assert np.corrcoef(one.pixels.ravel(), stored.ravel())[0, 1] < -0.99
    with pytest.raises(ImageError, match="EXTREMITY"):
        prepared(paths[0])
