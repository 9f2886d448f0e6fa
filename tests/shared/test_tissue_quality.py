import io
import tarfile

import cv2
import numpy as np
import pytest
from PIL import Image

from fedpath.bundle import Model, read_bundle
from fedpath.codes import Code
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue, tissue_and_ink
from fedpath.inference.heatmap import make_heatmap
from fedpath.inference.screen import MIN_SHARPNESS, screen_for, sharpness
from fedpath.models.building import parse_weights
from fedpath.models.parts import join_weights, split_weights
from fedpath.plan.loading import load_plan
from fedpath.plan.training import Augmentation
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.modalities.slides import Slides
from fedpath_client.training.batches import Batches
from fedpath_client.training.sampling import Sample
from fedpath_client.training.trainer import fine_tune
from fedpath_server.demo.hospitals import write_pyramid
from helpers import (
    CPU,
    PATCHES,
    SLIDES,
    YELLOW,
    base_of,
    corrupt_tile,
    random_model,
    save_bundle,
    scorer_of,
    texture,
    work_of,
    yellow_detector,
)


def nuclei(height, width):
    pixels = texture(height, width)
    for x, y in np.random.default_rng(0).integers(0, (width, height), (height * width // 250, 2)):
        cv2.circle(pixels, (int(x), int(y)), 4, (90, 40, 130), cv2.FILLED)
    return pixels


def heatmap_of(path, model):
    slide = Slide(path)
    return make_heatmap(slide, find_tissue(slide), scorer_of(model))


@pytest.mark.parametrize(
    "ink", [(40, 140, 90), (40, 90, 190), (150, 200, 215), (25, 25, 30), (80, 80, 80)]
)
def test_pen_strokes_are_not_tissue_on_glass_or_over_it(ink):
    overview = np.full((200, 200, 3), 240, np.uint8)
    overview[:100] = texture(100, 200)
    overview[:, 80:120] = ink
    overview[20:22, 20:22] = ink  # as small as pigment
    mask, _ = tissue_and_ink(overview)
    assert not mask[:, 79:121].any() and mask[:98, :72].all() and mask[:98, 128:].all()


def test_tissue_under_ink_is_reported_as_unanalysed_but_ink_on_glass_is_not(tmp_path):
    pixels = np.full((1280, 512, 3), 240, np.uint8)
    pixels[:256] = texture(256, 512)
    pixels[:, 160:352] = (40, 140, 90)
    write_pyramid(tmp_path / "s.tif", pixels, 2.0)
    heatmap = heatmap_of(tmp_path / "s.tif", random_model())
    assert heatmap.unanalysed[:16, 10:22].all() and not heatmap.unanalysed[18:].any()
    assert heatmap.doubt.code == Code.POOR_TISSUE


def test_blur_is_told_from_pale_tissue_even_at_its_edge():
    sharp = nuclei(128, 128)
    pale = (240 - (240 - sharp.astype(float)) * 0.15).astype(np.uint8)
    edge = np.hstack([pale[:, :64], np.full((128, 64, 3), 255, np.uint8)])
    assert min(map(sharpness, (sharp, pale, edge))) > MIN_SHARPNESS
    assert sharpness(cv2.GaussianBlur(sharp, (0, 0), 5)) < MIN_SHARPNESS


def test_real_tumour_is_kept_and_dropped_once_blurred(data):
    with tarfile.open(data / "patches/pcam/pcam_valid.tar.gz") as archive:
        members = [m for m in archive if m.isfile() and "/1/" in m.name]
        files = (io.BytesIO(archive.extractfile(member).read()) for member in members)
        tumour = [np.asarray(Image.open(file)) for file in files]
    assert len(tumour) == 1500 and min(map(sharpness, tumour)) > MIN_SHARPNESS
    assert (
        np.mean([sharpness(cv2.GaussianBlur(t, (0, 0), 5)) < MIN_SHARPNESS for t in tumour]) > 0.9
    )
    overviews = [cv2.resize(patch, (12, 12), interpolation=cv2.INTER_AREA) for patch in tumour]
    assert all(tissue_and_ink(overview)[0][4:8, 4:8].any() for overview in overviews)


@pytest.mark.parametrize(("blurred_px", "doubt"), [(128, None), (512, Code.POOR_TISSUE)])
def test_blur_is_neither_scored_nor_sampled_and_much_of_it_casts_doubt(tmp_path, blurred_px, doubt):
    pixels = nuclei(256, 1024)
    pixels[:, :blurred_px] = cv2.GaussianBlur(pixels, (0, 0), 5)[:, :blurred_px]
    write_pyramid(tmp_path / "s.tif", pixels, 2.0)
    heatmap = heatmap_of(tmp_path / "s.tif", random_model())
    cells = blurred_px // 16
    assert heatmap.unanalysed[:, :cells].all() and np.isfinite(heatmap.logits[:, cells:]).all()
    assert (heatmap.doubt and heatmap.doubt.code) == doubt
    slides, case = (
        Slides(SLIDES, screen=screen_for(SLIDES, None)),
        Case(tmp_path / "s.tif", "p", "negative"),
    )
    points, _ = slides.locate(case, 200, 0, np.random.default_rng(0))
    assert blurred_px <= points[:, 0].min() < blurred_px + 50


def test_around_a_corrupt_tile_the_rest_is_analysed_as_before(tmp_path):
    write_pyramid(tmp_path / "s.tif", texture(512, 1024), 2.0)
    whole = heatmap_of(tmp_path / "s.tif", random_model())
    corrupt_tile(tmp_path / "s.tif")
    damaged = heatmap_of(tmp_path / "s.tif", random_model())
    assert damaged.doubt.code == Code.IMAGE_DAMAGED and whole.doubt is None
    assert damaged.unanalysed[:16, :16].all() and damaged.unanalysed.mean() < 0.25
    kept = ~damaged.unanalysed
    assert damaged.logits[kept] == pytest.approx(whole.logits[kept], abs=1e-5)


def test_a_tissue_model_travels_with_the_weights_is_never_trained_and_screens_first(tmp_path):
    plan, screening = load_plan("demo"), yellow_detector(PATCHES)
    recipe = plan.recipe.replace(tissue_model=str(save_bundle(tmp_path / "tissue", screening)))
    model = base_of(plan.replace(recipe=recipe))
    assert str(tmp_path) not in model.spec.model_dump_json()

    pixels = texture(192, 384)
    pixels[:, 192:] = YELLOW
    write_pyramid(tmp_path / "s.tif", pixels, 2.0)
    samples = [Sample(Case(tmp_path / "s.tif", "p"), 99, 99, tumour) for tumour in (False, True)]
    batches = Batches(samples, Slides(recipe), Augmentation(), 2, seed=0)
    trained = fine_tune(model, batches, work_of(), CPU, 0, np.random.default_rng(0), SetAside())
    assert parse_weights(trained.weights)[1] == {}
    weights = join_weights(split_weights(model)[0], trained.weights)
    _, model = read_bundle(save_bundle(tmp_path / "m", Model.with_weights(model.spec, weights)))
    original, carried = parse_weights(screening.weights)[0], parse_weights(model.weights)[1]
    assert all(carried[name].equal(tensor) for name, tensor in original.items())
    heatmap = heatmap_of(tmp_path / "s.tif", model)
    assert heatmap.unanalysed[:, :12].all() and np.isfinite(heatmap.logits[:, 12:]).all()


def test_a_tissue_model_does_not_hide_a_corrupt_tile(tmp_path):
    plan, screening = load_plan("demo"), yellow_detector(PATCHES)
    recipe = plan.recipe.replace(tissue_model=str(save_bundle(tmp_path / "tissue", screening)))
    model = base_of(plan.replace(recipe=recipe))
    pixels = np.full((192, 1536, 3), YELLOW, np.uint8)
    pixels[:, 256:480] = texture(192, 224)  # rejected, so no neighbour's tile reaches the damage
    write_pyramid(tmp_path / "s.tif", pixels, 2.0)
    corrupt_tile(tmp_path / "s.tif")
    assert heatmap_of(tmp_path / "s.tif", model).doubt.code == Code.IMAGE_DAMAGED
