import numpy as np
import pytest
import shapely

from fedpath.imaging.pixels import equalised
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue
from fedpath.imaging.view import SlideView
from fedpath.inference.detections import find_detections
from fedpath.inference.heatmap import Heatmap, make_heatmap
from fedpath.plan.recipe import Clahe, Thresholds
from fedpath_client.cohort.case import Case
from fedpath_client.modalities.slides import Slides
from fedpath_server.demo.hospitals import write_pyramid
from helpers import PATCHES, SLIDES, YELLOW, random_model, scorer_of, texture, yellow_detector


def heatmap_of(path, model):
    with Slide(path) as slide:
        return make_heatmap(slide, find_tissue(slide), scorer_of(model))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("slide") / "slide.tif"
    write_pyramid(path, texture(200, 2300), 1.0)  # wider than one region
    return path


@pytest.mark.parametrize(
    ("architecture", "recipe"),
    [
        ("patch-cnn", SLIDES.replace(stride_px=8)),
        ("patch-cnn", SLIDES.replace(stride_px=24, clahe=Clahe())),
        ("densenet-valid", SLIDES.replace(tile_px=279, stride_px=16)),
        ("densenet-valid", SLIDES.replace(tile_px=279, stride_px=64, clahe=Clahe())),
        ("resnet18", SLIDES.replace(stride_px=48)),
    ],
)
def test_a_cell_is_the_score_of_the_training_tile_centred_on_it(path, architecture, recipe):
    model = random_model(recipe, architecture)
    heatmap = heatmap_of(path, model)
    rows, columns = heatmap.logits.shape
    seam = 1024 // recipe.stride_px
    cells = [(r, c) for r in (0, 1, rows - 1) for c in (0, 1, seam - 1, seam, columns - 1)]
    tiles = [
        Slides(recipe).read_tile(Case(path, "p"), *(np.array([c, r]) + 0.5) * heatmap.cell_px)
        for r, c in cells
    ]
    expected = scorer_of(model).tiles(np.stack(tiles))
    assert np.ptp(expected) > 0.01
    assert [heatmap.logits[cell] for cell in cells] == pytest.approx(expected, abs=1e-4)


def test_a_model_trained_with_clahe_on_loose_patches_gets_it_patch_by_patch(path):
    model = random_model(PATCHES.replace(stride_px=96, clahe=Clahe(cell_px=32)))
    tile = equalised(SlideView(Slide(path), 2.0).read(192, 0, 96, 96), model.spec.recipe.clahe)
    expected = scorer_of(model).tiles(tile[None])[0]
    assert heatmap_of(path, model).logits[0, 2] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("mpp", [2.0, 0.93])
def test_a_mark_in_the_far_corner_stays_in_place_and_glass_is_not_scored(tmp_path, mpp):
    pixels = np.full((1303, 2711, 3), 243, np.uint8)
    pixels[700:, 2000:] = texture(603, 711)
    pixels[1003:, 2411:] = YELLOW
    write_pyramid(tmp_path / "s.tif", pixels, mpp)
    heatmap = heatmap_of(tmp_path / "s.tif", yellow_detector())
    (found,) = find_detections(heatmap, Thresholds())
    assert found.outline.bounds == pytest.approx((2411, 1003, 2711, 1303), abs=heatmap.cell_px)
    assert heatmap.tiles == pytest.approx(603 * 711 / heatmap.cell_px**2, rel=0.15)


def test_regions_are_8_connected_placed_at_their_peak_and_small_ones_dropped():
    logits = np.full((12, 12), -5, np.float32)
    logits[range(4), range(4)] = [1, 2, 3, 0]
    logits[8:10, 8:10] = 9
    logits[10, 0:5] = 4
    first, second = find_detections(Heatmap(logits, 100, 0.5, np.isinf(logits)), Thresholds())
    assert (first.logit, first.diameter_um) == (4, pytest.approx(np.hypot(250, 50)))
    assert first.outline.equals(shapely.box(0, 1000, 500, 1100))
    assert (second.logit, second.x, second.y) == (3, 250, 250)
