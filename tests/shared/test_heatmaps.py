import numpy as np
import pytest
import shapely

from fedpath.bundle import Model
from fedpath.imaging.pixels import equalised
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue
from fedpath.imaging.view import SlideView
from fedpath.inference.cells import Heatmap
from fedpath.inference.detections import find_detections
from fedpath.inference.heatmap import make_heatmap
from fedpath.logits import probability
from fedpath.metrics.statistics import Froc
from fedpath.plan.recipe import Clahe, Thresholds
from fedpath.plan.training import Mining
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.evaluation.external import read_detections
from fedpath_client.mining import mining_model
from fedpath_client.modalities.slides import Slides
from fedpath_client.prediction.predicting import predict
from fedpath_client.prediction.results import ResultFolder
from fedpath_server.demo.hospitals import write_pyramid
from helpers import (
    PATCHES,
    SLIDES,
    YELLOW,
    card_of,
    random_model,
    scorer_of,
    texture,
    yellow_detector,
)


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
    seam = scorer_of(model).region_px // recipe.stride_px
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


def test_faint_regions_rank_below_every_detection_and_repeat_none():
    logits = np.full((30, 30), -9, np.float32)
    logits[1:9, 1:9], logits[2:7, 2:7] = -1, 2  # a detection, with a halo
    logits[20, 1:7], logits[20, 3] = -1.1, 8  # too small at the threshold, whatever its peak
    logits[20, 20:26], logits[10, 20:26] = -2.4, -5
    heatmap = Heatmap(logits, 100, 0.5, np.isinf(logits))
    found = find_detections(heatmap, Thresholds(faint_probability=0.02))
    assert found[:1] == find_detections(heatmap, Thresholds())
    assert [(d.logit, d.faint) for d in found] == [(2, False), (-1.25, True), (-2.5, True)]
    assert (found[1].x, found[1].y) == (350, 2050)


def test_a_faint_region_scores_a_slide_but_is_no_call_and_is_not_mined(tmp_path):
    pixels = texture(384, 384)
    pixels[96:288, 96:288] = YELLOW
    write_pyramid(tmp_path / "s.tif", pixels, 2.0)
    case, model = Case(tmp_path / "s.tif", "p", "negative"), yellow_detector()
    doubting = Thresholds(probability=0.999, faint_probability=0.3)
    model = Model(model.spec.replace(thresholds=doubting), model.weights)
    (finding,) = Slides(SLIDES).examine([case], scorer_of(model), SetAside())
    assert Froc([finding.outcome], "negative-slides").false_positives == 0
    (said,) = predict([case], scorer_of(model), ResultFolder(tmp_path / "out", card_of(model)))
    assert (said.call, said.detections) == ("negative", 0)
    assert 0.9 < said.score == pytest.approx(probability(finding.outcome.score))
    assert len(read_detections(tmp_path / "out/s.csv")) == 1
    miner = scorer_of(mining_model(model, Mining()))
    assert not next(Slides(SLIDES).examine([case], miner, SetAside())).false_regions


@pytest.mark.parametrize(("operating", "call"), [(0.5, "micro"), (0.9999, "negative")])
def test_the_operating_threshold_makes_the_call_and_moves_no_score(tmp_path, operating, call):
    pixels = texture(384, 384)
    pixels[96:288, 96:288] = YELLOW
    write_pyramid(tmp_path / "s.tif", pixels, 2.0)
    case, model, scores = Case(tmp_path / "s.tif", "p", "negative"), yellow_detector(), []
    usual = Thresholds(probability=0.999 if call == "micro" else 0.5, faint_probability=0.3)
    for thresholds in (usual, usual.replace(operating_probability=operating)):
        model = Model(model.spec.replace(thresholds=thresholds), model.weights)
        (finding,) = Slides(SLIDES).examine([case], scorer_of(model), SetAside())
        scores.append(finding.outcome.score)
    (said,) = predict([case], scorer_of(model), ResultFolder(tmp_path / "out", card_of(model)))
    assert scores[0] == scores[1] and said.call == call
    assert finding.outcome.called == finding.outcome.false_calls == (call == "micro")


def test_with_eight_views_a_tile_scores_the_same_however_it_is_turned():
    tile = texture(96, 96)
    turned = np.stack([tile, np.rot90(tile), tile[::-1]])
    once, averaged = (
        scorer_of(random_model(PATCHES.replace(views=n))).tiles(turned) for n in (1, 8)
    )
    assert np.ptp(averaged) < 1e-5 < 1e-3 < np.ptp(once)
