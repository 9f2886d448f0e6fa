"""Each shortcut gives what the plain way does."""

import threading

import numpy as np
import openslide
import pytest
import tifffile
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedpath.bundle import Model
from fedpath.errors import ImageError
from fedpath.imaging.readers.scanner import ScannerReader
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue
from fedpath.inference.hardware import Hardware
from fedpath.inference.heatmap import make_heatmap
from fedpath.inference.heatmap_cache import KEPT_MODELS, HeatmapCache
from fedpath.inference.lanes import in_lanes
from fedpath.inference.scorer import Scorer
from fedpath.logits import probability
from fedpath.models.building import build_network
from fedpath.models.folding import fold
from fedpath_server.demo.hospitals import write_pyramid
from helpers import SLIDES, corrupt_tile, random_model, scorer_of, texture

TAGS = {"resolution": (5000, 5000), "resolutionunit": "CENTIMETER"}
APERIO = {"description": "Aperio Image Library\n|MPP = 2.0", "metadata": None}


@pytest.fixture
def cores():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("architecture", "side", "left"),
    [
        ("densenet-valid", 279, 15),
        ("resnet18", 64, 0),
        ("resnet26d", 64, 1),
        ("test_convnext", 64, 0),
    ],
)
def test_folding_batch_normalisation_changes_no_score(architecture, side, left):
    torch.manual_seed(0)
    network, tiles = (
        build_network(architecture, SLIDES.replace(tile_px=side)),
        torch.randn(2, 3, side, side),
    )
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for values in (module.weight, module.bias, module.running_mean, module.running_var):
                values.data.uniform_(0.5, 1)
    plain = network.eval()(tiles)
    fold(network, torch.float32)
    assert sum(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules()) == left
    assert torch.allclose(network(tiles), plain, rtol=1e-4, atol=1e-5)


@given(st.lists(st.integers(), max_size=40))
def test_lanes_keep_the_order(pieces):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        assert list(in_lanes(str, pieces)) == list(map(str, pieces))
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_lanes_stop_when_their_caller_does(cores):
    cores(2)
    begun, threads = [], threading.active_count()
    results = in_lanes(lambda piece: begun.append(torch.get_num_threads()), range(1000))
    next(results)
    results.close()
    assert len(begun) < 12 and set(begun) == {1} and threading.active_count() == threads


@pytest.mark.parametrize("options", [TAGS, APERIO], ids=["tiff", "openslide"])
def test_a_damaged_slide_gives_the_same_heatmap_in_any_number_of_lanes(tmp_path, cores, options):
    path, scorer, heatmaps = tmp_path / "s.tif", scorer_of(random_model()), []
    tifffile.imwrite(path, texture(128, 4096), tile=(128, 128), compression="zlib", **options)
    corrupt_tile(path, 9)
    for count in (1, 4):
        cores(count)
        with Slide(path) as slide:
            heatmaps.append(make_heatmap(slide, find_tissue(slide), scorer))
    assert np.array_equal(*(heatmap.logits for heatmap in heatmaps))
    assert 0 < heatmaps[1].unanalysed.mean() < 0.1 and heatmaps[1].doubt


@pytest.mark.parametrize("options", [TAGS, APERIO], ids=["tiff", "aperio"])
def test_a_jpeg_tile_that_is_partly_lost_is_damage(tmp_path, options):
    path = tmp_path / "s.tif"
    tifffile.imwrite(path, texture(256, 256), tile=(128, 128), compression="jpeg", **options)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        start, size = tiff.pages[0].dataoffsets[0], tiff.pages[0].databytecounts[0]
        file.seek(start + size // 2)
        file.write(bytes(size - size // 2))
    with pytest.raises(ImageError, match="damaged"):
        Slide(path).read(0, 0, 0, 10, 10)


def test_a_real_aperio_slide_is_decoded_directly_to_openslides_pixels(data, monkeypatch):
    path = data / "slides/CMU-1-Small-Region.svs"
    expected = openslide.OpenSlide(path).read_region((700, 900), 0, (1000, 1000)).convert("RGB")
    monkeypatch.delattr(ScannerReader, "read")
    assert np.array_equal(Slide(path).read(0, 700, 900, 1000, 1000), expected)


def test_the_same_weights_score_a_slide_once(tmp_path):
    path, cache, made = tmp_path / "s.tif", HeatmapCache(tmp_path / "kept"), []
    write_pyramid(path, texture(128, 128), 2.0)

    def fetch(model):
        slide, scorer = Slide(path), scorer_of(model)

        def make():
            made.append(make_heatmap(slide, find_tissue(slide), scorer))
            return made[-1]

        return cache.fetch(slide, scorer, make)

    model = random_model()
    fetch(model)
    thresholds = model.spec.thresholds.replace(operating_probability=0.9)
    kept = fetch(Model(model.spec.replace(thresholds=thresholds), model.weights))
    assert len(made) == 1 and np.array_equal(kept.logits, made[0].logits)
    assert (kept.cell_px, kept.appearance) == (made[0].cell_px, made[0].appearance)
    (file,) = cache.folder.glob("*/*")
    file.write_bytes(file.read_bytes()[:100])
    fetch(model)
    write_pyramid(path, texture(128, 128, seed=1), 2.0)
    fetch(model)
    fetch(Model(model.spec.replace(recipe=model.spec.recipe.replace(stride_px=32)), model.weights))
    assert len(made) == 4
    for seed in range(1, KEPT_MODELS + 1):
        fetch(random_model(seed=seed))
    assert len(list(cache.folder.iterdir())) == KEPT_MODELS


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("architecture", "side"), [("densenet-valid", 279), ("resnet18", 96)])
def test_a_gpu_gives_the_processors_heatmap(tmp_path, architecture, side):
    write_pyramid(tmp_path / "s.tif", texture(300, 4500), 2.0)
    model = random_model(SLIDES.replace(tile_px=side, stride_px=64), architecture)
    slide, gpu = Slide(tmp_path / "s.tif"), Hardware.choose("cuda", mixed_precision=False)
    scorers = scorer_of(model), Scorer.load(model, gpu)
    on_cpu, on_gpu = (
        probability(make_heatmap(slide, find_tissue(slide), s).logits) for s in scorers
    )
    assert on_gpu == pytest.approx(on_cpu, abs=1e-4)
