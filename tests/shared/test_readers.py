import struct

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from fedpath.codes import Code
from fedpath.errors import ImageError
from fedpath.imaging.patch import read_patch
from fedpath.imaging.pixels import resized
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue
from fedpath.imaging.view import SlideView
from fedpath_server.demo.hospitals import write_pyramid
from helpers import PATCHES, corrupt_tile, texture, write_dicom

PIXELS = texture(384, 512)
SIZE = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
TAGS = {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER", "photometric": "rgb"}
APERIO = {"description": "Aperio Image Library\n|MPP = 0.5", "metadata": None, "tile": (128, 128)}


def ome(path):
    nanometres = {f"{key}Unit": "nm" for key in SIZE} | dict.fromkeys(SIZE, 500)
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(PIXELS, tile=(64, 64), subifds=1, compression="zstd", metadata=nanometres)
        tiff.write(resized(PIXELS, 256, 192), tile=(64, 64), subfiletype=1)
        tiff.write(texture(50, 90), metadata={"Name": "label"})


WRITERS = {
    "ome-pyramid": ome,
    "ome-strips": lambda p: tifffile.imwrite(p, PIXELS, ome=True, rowsperstrip=50, metadata=SIZE),
    "ome-channels": lambda p: tifffile.imwrite(
        p,
        PIXELS.transpose(2, 0, 1),
        ome=True,
        photometric="minisblack",
        tile=(64, 64),
        metadata={"axes": "CYX", **SIZE},
    ),
    "planar": lambda p: tifffile.imwrite(
        p, PIXELS.transpose(2, 0, 1), planarconfig="separate", tile=(80, 48), **TAGS
    ),
    "jpeg-xl": lambda p: tifffile.imwrite(
        p, PIXELS, tile=(128, 128), compression="jpegxl", compressionargs={"lossless": True}, **TAGS
    ),
    "big-alpha": lambda p: tifffile.imwrite(
        p,
        np.dstack([PIXELS, np.full((384, 512), 255, np.uint8)]),
        bigtiff=True,
        tile=(64, 64),
        **TAGS,
    ),
    "aperio": lambda p: tifffile.imwrite(p, PIXELS, **APERIO),
    "dicom-folder": lambda p: write_dicom(p, PIXELS, 0.5),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_slide_whatever_the_file_is_called(tmp_path, name):
    WRITERS[name](tmp_path / "slide.data")
    with Slide(tmp_path / "slide.data") as slide:
        assert (slide.width, slide.height, slide.mpp) == (512, 384, pytest.approx(0.5))
        assert slide.header.downsamples == (
            (1, 2) if name in ("ome-pyramid", "dicom-folder") else (1,)
        )
        window = slide.read(0, 100, 70, 500, 400)
    assert (window[:314, :412] == PIXELS[70:, 100:]).all()
    assert (window[314:] == 255).all() and (window[:, 412:] == 255).all()


def test_jpeg_tiles_decode_as_in_openslide(tmp_path):
    tifffile.imwrite(tmp_path / "s.tif", PIXELS, tile=(128, 128), compression="jpeg", **TAGS)
    theirs = np.asarray(openslide.OpenSlide(tmp_path / "s.tif").read_region((0, 0), 0, (512, 384)))
    assert (Slide(tmp_path / "s.tif").read(0, 0, 0, 512, 384) == theirs[..., :3]).all()


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp"])
def test_a_flat_image_needs_its_resolution_whatever_its_dpi(tmp_path, suffix):
    path = tmp_path / f"s{suffix}"
    Image.fromarray(PIXELS).save(path, dpi=(50_800, 50_800))
    with pytest.raises(ImageError, match="states no resolution"):
        Slide(path)
    assert (SlideView(Slide(path, 0.5), 0.5).read(0, 0, 512, 384) == PIXELS).all()


def test_tiles_that_were_never_scanned_are_glass(tmp_path):
    tiles = iter([PIXELS[:64, :64], None, None, None])
    tifffile.imwrite(
        tmp_path / "s.tif", tiles, shape=(128, 128, 3), dtype="u1", tile=(64, 64), **TAGS
    )
    window = Slide(tmp_path / "s.tif").read(0, 0, 0, 128, 128)
    assert (window[:64, :64] == PIXELS[:64, :64]).all() and (window[64:] == 255).all()


@pytest.mark.parametrize(("down", "accepted"), [(0.242647, True), (0.3, False)])
def test_pixels_must_be_nearly_square(tmp_path, down, accepted):
    tags = {**TAGS, "resolution": (1e4 / 0.242535, 1e4 / down)}
    tifffile.imwrite(tmp_path / "s.tif", PIXELS, tile=(64, 64), **tags)
    if accepted:
        assert Slide(tmp_path / "s.tif").mpp == pytest.approx(0.24259, abs=1e-5)
    else:
        with pytest.raises(ImageError, match="not square"):
            Slide(tmp_path / "s.tif")


@pytest.mark.parametrize("options", [TAGS | {"tile": (64, 64)}, APERIO], ids=["tiff", "openslide"])
@pytest.mark.parametrize(("wanted", "level"), [(0.912, 1), (0.5, 0), (3.648, 2)])
def test_the_level_that_serves_a_resolution(tmp_path, options, wanted, level):
    """Each level is a flat shade of its own, and its size makes the downsample just over 4."""
    with tifffile.TiffWriter(tmp_path / "s.tif") as tiff:
        for index, side in enumerate((2001, 500, 125)):
            reduced = {"subfiletype": int(index > 0)} if options is not APERIO else {}
            tiff.write(np.full((side, side, 3), 50 * index, np.uint8), **options, **reduced)
    view = SlideView(Slide(tmp_path / "s.tif", 0.228), wanted)
    assert (view.read(10, 10, 20, 20) == 50 * level).all()
    assert view.scale * 0.228 == pytest.approx(wanted, rel=2e-3)


def test_openslide_is_reopened_after_a_corrupt_tile(tmp_path):
    tifffile.imwrite(tmp_path / "s.svs", PIXELS, compression="zlib", **APERIO)
    corrupt_tile(tmp_path / "s.svs")
    slide = Slide(tmp_path / "s.svs")
    with pytest.raises(ImageError, match="damaged"):
        slide.read(0, 0, 0, 10, 10)
    assert slide.read(0, 300, 300, 10, 10).mean() == pytest.approx(PIXELS.mean(), abs=8)


def swapped_profile():
    """sRGB with its red and blue primaries exchanged."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile.replace(b"rXYZ", b"TEMP").replace(b"bXYZ", b"rXYZ").replace(b"TEMP", b"bXYZ")


@pytest.mark.parametrize(("choice", "expected"), [("ignore", PIXELS), ("srgb", PIXELS[..., ::-1])])
def test_a_colour_profile_is_handled_as_the_recipe_says_in_every_format(tmp_path, choice, expected):
    profile, tile = swapped_profile(), PIXELS[:96, :96]
    tifffile.imwrite(tmp_path / "a.tif", tile, tile=(64, 64), iccprofile=profile, **TAGS)
    tifffile.imwrite(tmp_path / "b.svs", tile, iccprofile=profile, **APERIO)
    Image.fromarray(tile).save(tmp_path / "c.png", icc_profile=profile)
    seen = [SlideView(Slide(p, 2), 2, None, choice).read(0, 0, 96, 96) for p in tmp_path.iterdir()]
    seen.append(read_patch(tmp_path / "c.png", PATCHES.replace(colour_profile=choice)))
    assert np.abs(np.array(seen, int) - expected[:96, :96]).max() <= 1


def cut_short(path):
    tifffile.imwrite(path, PIXELS, tile=(64, 64), **TAGS)
    path.write_bytes(path.read_bytes()[:300_000])


def two_scenes(path):
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for _ in range(2):
            tiff.write(np.zeros((64, 5000, 3), np.uint8), tile=(64, 64), metadata=SIZE)


def vast(path):
    Image.fromarray(PIXELS).save(path, "BMP")
    data = path.read_bytes()
    path.write_bytes(data[:18] + struct.pack("<ii", 90_000, 90_000) + data[26:])


@pytest.mark.parametrize(
    ("write", "code", "message"),
    [
        (lambda p: None, Code.FILE_MISSING, "does not exist"),
        (lambda p: p.write_bytes(b""), Code.IMAGE_UNREADABLE, "cannot be read"),
        (cut_short, Code.IMAGE_DAMAGED, "cut short"),
        (two_scenes, Code.IMAGE_UNSUPPORTED, "several scenes"),
        (vast, Code.OVER_LIMIT, "400,000,000 pixels"),
        (
            lambda p: tifffile.imwrite(p, PIXELS.astype("u2"), tile=(64, 64), **TAGS),
            Code.IMAGE_UNSUPPORTED,
            "not 8-bit RGB",
        ),
        (
            lambda p: tifffile.imwrite(p, [PIXELS] * 2, ome=True, metadata={"axes": "ZYXS"}),
            Code.IMAGE_UNSUPPORTED,
            "stack",
        ),
        (
            lambda p: write_dicom(write_dicom(p, PIXELS, 0.5), PIXELS, 0.5),
            Code.IMAGE_UNSUPPORTED,
            "2 DICOM slides",
        ),
    ],
)
def test_refusals(tmp_path, write, code, message):
    write(tmp_path / "s")
    with pytest.raises(ImageError, match=message) as refusal:
        Slide(tmp_path / "s", 0.5)
    assert refusal.value.code == code


@pytest.mark.parametrize("write", [ome, lambda p: write_pyramid(p, PIXELS, 0.5)])
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=3))
def test_a_mangled_tiff_gives_pixels_or_an_image_error(tmp_path_factory, write, changes):
    path = tmp_path_factory.mktemp("mangled") / "s.tif"
    write(path)
    data = bytearray(path.read_bytes())
    for at, value in changes:
        data[at] = value
    path.write_bytes(data)
    try:
        with Slide(path) as slide:
            assert slide.read(0, 0, 0, 200, 200).shape == (200, 200, 3)
    except ImageError as error:
        assert "s.tif" in str(error)


def test_every_real_slide_is_read_or_refused_for_a_true_reason(data):
    folder = data / "slides"
    detail = Slide(folder / "OS-1-detail.ome.tif")
    assert (detail.width, detail.mpp) == (1101, pytest.approx(0.2271, abs=1e-4))
    assert (detail.read(0, 0, 0, 1101, 1101) == tifffile.imread(detail.path)).all()
    with pytest.raises(ImageError, match="states no resolution"):
        Slide(folder / "tcga-cr-7395-01a-01-ts1.svs")
    assert 0.1 < find_tissue(Slide(folder / "tcga-cr-7395-01a-01-ts1.svs", 2.0)).mask.mean() < 0.9
    with pytest.raises(ImageError, match="fluorescence"):
        find_tissue(Slide(folder / "test3-DAPI-2-(387).ndpi"))
