import pickle

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fedpath.errors import ImageError
from fedpath.imaging.cache import TileCache
from fedpath.imaging.patch import read_patch
from fedpath.imaging.pixels import equalised, over_glass, resized
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue
from fedpath.imaging.view import SlideView
from fedpath.plan.recipe import Clahe
from fedpath_server.demo.hospitals import write_pyramid
from helpers import PATCHES, texture

PIXELS = texture(900, 1100)


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = tmp_path_factory.mktemp("slide") / "slide.tif"
    write_pyramid(path, PIXELS, 0.5)
    return Slide(path)


def test_a_view_at_the_slides_resolution_is_its_pixels_with_glass_around(slide):
    window = SlideView(slide, 0.499).read(-10, 800, 400, 200)
    assert (window[:100, 10:] == PIXELS[800:, :390]).all()
    assert (window[100:] == 255).all() and (window[:, :10] == 255).all()


@pytest.mark.parametrize("step", [2, 4])
def test_a_coarser_view_is_the_slide_shrunk(slide, step):
    view = SlideView(slide, 0.5 * step)
    assert view.scale == step
    expected = resized(PIXELS, 1100 // step, 900 // step)
    assert (view.read(0, 0, view.width, view.height) == expected).all()


@given(
    mpp=st.sampled_from([0.5, 0.73, 2.0]),
    clahe=st.sampled_from([None, Clahe(cell_px=32)]),
    x=st.integers(-40, 300),
    y=st.integers(-40, 300),
    side=st.integers(1, 150),
)
def test_a_pixel_is_the_same_in_every_window(slide, mpp, clahe, x, y, side):
    view = SlideView(slide, mpp, clahe)
    whole = view.read(-50, -50, 512, 512)
    assert (view.read(x, y, side, side) == whole[y + 50 :, x + 50 :][:side, :side]).all()


def test_clahe_raises_contrast_in_colour_and_in_16_bits():
    assert equalised(PIXELS, Clahe()).std(axis=(0, 1))[1] > 1.5 * PIXELS.std(axis=(0, 1))[1]
    grey = PIXELS[..., 1].astype(np.uint16) * 16
    result = equalised(grey, Clahe(clip_limit=12))
    assert result.dtype == np.uint16 and result.std() > grey.std()


def test_a_slide_too_coarse_for_the_model_is_refused(slide):
    with pytest.raises(ImageError, match="too coarse"):
        SlideView(slide, 0.25)


@pytest.mark.parametrize("mpp", [None, 0.05, 25400 / 72, 1000])
def test_a_missing_or_impossible_resolution_is_never_guessed(tmp_path, mpp):
    path = tmp_path / "slide.tif"
    stated = {"resolution": (1e4 / mpp,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
    tifffile.imwrite(path, PIXELS, tile=(256, 256), **stated)
    with pytest.raises(ImageError, match="`mpp` column"):
        Slide(path)
    assert Slide(path, 0.25).mpp == 0.25


def test_aperios_decimal_comma(tmp_path):
    description = "Aperio Image Library\n1100x900|AppMag = 20|MPP = 0,500000"
    path = tmp_path / "a.svs"
    tifffile.imwrite(path, PIXELS, tile=(256, 256), description=description, metadata=None)
    assert Slide(path).mpp == 0.5


def test_after_a_corrupt_tile_the_rest_still_reads(tmp_path):
    path = tmp_path / "slide.tif"
    write_pyramid(path, PIXELS, 0.5)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[0])
        file.write(b"\xff" * 64)
    view = SlideView(Slide(path), 0.5)
    with pytest.raises(ImageError, match="damaged near x=0, y=0"):
        view.read(0, 0, 10, 10)
    assert (view.read(600, 600, 10, 10) == PIXELS[600:610, 600:610]).all()


def test_transparency_is_glass():
    rgba = np.array([[[0, 0, 0, 0], [10, 20, 30, 255]]], np.uint8)
    assert over_glass(rgba).tolist() == [[[255, 255, 255], [10, 20, 30]]]


def test_tissue_includes_pale_tissue_but_not_glass_or_a_black_border(tmp_path):
    pixels = np.full((512, 512, 3), 240, np.uint8)
    pixels[:64] = 0
    pixels[128:256, :256] = texture(128, 256)
    pixels[384:, 256:] = (238, 220, 232)
    write_pyramid(tmp_path / "s.tif", pixels, 2.0)
    mask = find_tissue(Slide(tmp_path / "s.tif")).mask
    assert mask[34:62, 2:62].all() and mask[98:, 66:].all()
    assert not mask[:12].any() and not mask[68:92].any()


def test_a_blank_slide_is_an_error_not_a_negative(tmp_path):
    write_pyramid(tmp_path / "s.tif", np.full((256, 256, 3), 240, np.uint8), 2.0)
    with pytest.raises(ImageError, match="no tissue"):
        find_tissue(Slide(tmp_path / "s.tif"))


def test_a_real_aperio_slide(data):
    slide = Slide(data / "slides/CMU-1-Small-Region.svs")
    assert (slide.width, slide.height, slide.mpp) == (2220, 2967, 0.499)
    assert 0.3 < find_tissue(slide).mask.mean() < 0.6


def test_the_cache_is_bounded_and_changes_no_pixel(slide, tmp_path):
    for limit in (1_500_000, 500_000):
        view = SlideView(slide, 0.5, cache=pickle.loads(pickle.dumps(TileCache(tmp_path, limit))))
        for _ in range(2):
            assert (view.read(0, 0, 1100, 900) == PIXELS).all()
        assert 0 < sum(file.stat().st_size for file in tmp_path.glob("*/*")) <= limit


def test_the_cache_spares_decoding(tmp_path):
    cache, block = TileCache(tmp_path, 10**7), texture(8, 8)
    cache.fetch("key", 8, lambda: block)
    assert (cache.fetch("key", 8, lambda: pytest.fail("decoded again")) == block).all()


def test_a_slide_replaced_under_its_name_is_not_served_from_the_cache(tmp_path):
    cache = TileCache(tmp_path / "cache", 10**8)
    for seed in (1, 2):
        write_pyramid(tmp_path / "s.tif", texture(256, 256, seed), 0.5)
        view = SlideView(Slide(tmp_path / "s.tif"), 0.5, cache=cache)
        assert (view.read(0, 0, 256, 256) == texture(256, 256, seed)).all()


def test_a_patch_of_another_size_needs_its_resolution(tmp_path):
    Image.fromarray(PIXELS[:200, :200]).save(tmp_path / "p.png")
    with pytest.raises(ImageError, match="200 x 200 px"):
        read_patch(tmp_path / "p.png", PATCHES)
    with pytest.raises(ImageError, match="not 1 to 2 tiles across"):
        read_patch(tmp_path / "p.png", PATCHES, mpp=2.0)
    halved = resized(PIXELS[:200, :200], 100, 100)[2:98, 2:98]
    assert (read_patch(tmp_path / "p.png", PATCHES, mpp=1.0) == halved).all()
