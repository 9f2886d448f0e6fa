from collections import Counter
from dataclasses import replace

import numpy as np
import psutil
import pytest
import shapely
import torch
from torch.utils.data import DataLoader

from fedpath.bundle import Model
from fedpath.errors import CohortError
from fedpath.imaging.cache import TileCache
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from fedpath.outlines.asap import asap_xml
from fedpath.plan.training import Mining, Training
from fedpath_client.cohort.case import Case, SetAside
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.hard_negatives import HardNegatives
from fedpath_client.mining import mine, mining_model
from fedpath_client.modalities.patches import Patches
from fedpath_client.modalities.slides import MAX_OPEN_SLIDES, Slides
from fedpath_client.training.batches import Batches
from fedpath_client.training.sampling import Sample, draw_samples, with_mined
from fedpath_client.training.trainer import fine_tune
from fedpath_server.demo.hospitals import write_pyramid
from helpers import (
    CPU,
    PATCHES,
    SLIDES,
    YELLOW,
    random_model,
    scorer_of,
    texture,
    work_of,
    write_patch_site,
    yellow_detector,
)

TRAINING = Training(rounds=1, tiles_per_case=50, tumour_share=0.2, batch_size=16)


def draw(cases, modality=None, training=TRAINING, set_aside=None):
    set_aside = SetAside() if set_aside is None else set_aside
    rng = np.random.default_rng(0)
    return draw_samples(cases, modality or Slides(SLIDES), training, rng, set_aside)


def train(model, cases, modality, training, hardware=CPU, workers=0):
    samples, rng = draw(cases, modality, training), np.random.default_rng(0)
    batches = Batches(samples, modality, training.augmentation, training.batch_size, seed=0)
    return fine_tune(model, batches, work_of(training), hardware, workers, rng, SetAside())


def test_samples_are_balanced_spread_over_slides_and_rightly_labelled(hospital):
    cases = read_manifest(hospital / "manifest.csv")
    samples = draw(cases)
    counts = Counter((sample.case, sample.tumour) for sample in samples)
    assert [counts[case, False] for case in cases] == [40] * 12
    assert [counts[case, True] for case in cases] == [0, 20] * 6
    tumours = {case: case.read_tumour() for case in cases}
    for case, x, y, tumour in samples:
        assert tumours[case].contains(shapely.Point(x, y)) == tumour
        assert np.hypot(x - 320, y - 320) < 310  # on the node, not on glass


def test_unmarked_tissue_is_never_taken_as_normal(hospital):
    cases = read_manifest(hospital / "manifest.csv")[:4]
    cases[1], cases[3] = replace(cases[1], complete=False), replace(cases[3], annotation=None)
    drawn = {(sample.case, sample.tumour) for sample in draw(cases)}
    assert drawn == {(cases[0], False), (cases[2], False), (cases[1], True)}


def test_an_unreadable_slide_is_reported_and_the_balance_kept(hospital):
    cases, set_aside = read_manifest(hospital / "manifest.csv")[:4], SetAside()
    cases[1] = replace(cases[1], path=hospital / "gone.tif")
    samples = draw(cases, set_aside=set_aside)
    assert list(set_aside) == [hospital / "gone.tif"]
    assert Counter(sample.tumour for sample in samples) == {False: 160, True: 40}


def test_one_class_cannot_train(hospital):
    with pytest.raises(CohortError, match="tumour samples"):
        draw(read_manifest(hospital / "manifest.csv")[::2])


@pytest.fixture
def deceptive(tmp_path):
    """Yellow fools the detector: a large patch, a speck, and a patch that touches the tumour."""
    pixels = texture(512, 768)
    pixels[64:224, 64:224] = pixels[400:432, 64:96] = pixels[64:224, 500:700] = YELLOW
    write_pyramid(tmp_path / "s.tif", pixels, 2.0)
    (tmp_path / "s.xml").write_bytes(asap_xml([("", shapely.box(650, 150, 760, 400))]))
    return Case(tmp_path / "s.tif", "p", "positive", tmp_path / "s.xml")


def mined_from(cases, known=None, round_number=1, max_tiles=10**9):
    scorer, rng = scorer_of(yellow_detector()), np.random.default_rng(0)
    known = known or HardNegatives()
    return mine(known, round_number, cases, Slides(SLIDES), scorer, max_tiles, rng, SetAside())


def test_mining_keeps_large_regions_that_do_not_touch_tumour_and_the_sampler_uses_them(deceptive):
    mined = mined_from([deceptive])
    (region,) = mined.regions(deceptive)
    assert region.bounds == pytest.approx((64, 64, 224, 224), abs=16)
    ordinary = draw([deceptive])
    drawn = with_mined(ordinary, [(deceptive, region)], TRAINING, 0.25, np.random.default_rng(0))
    changed = [(old, new) for old, new in zip(ordinary, drawn, strict=True) if old != new]
    assert len(changed) == 10 and not any(s.tumour for pair in changed for s in pair)
    assert all(region.contains(shapely.Point(new.x, new.y)) for _, new in changed)
    assert mined_from([deceptive], mined, 2).regions(deceptive) == [region]


def test_mining_can_have_thresholds_of_its_own(deceptive):
    scorer = scorer_of(mining_model(yellow_detector(), Mining(min_diameter_um=0)))
    (finding,) = Slides(SLIDES).examine([deceptive], scorer, SetAside())
    assert len(finding.false_regions) == 2  # the speck too


def test_slides_that_are_not_fully_outlined_are_not_mined(deceptive):
    assert not mined_from([replace(deceptive, complete=False)]).cases
    assert not mined_from([replace(deceptive, annotation=None)]).cases


def test_mined_regions_lapse_when_the_outlines_are_corrected(deceptive):
    mined = mined_from([deceptive])
    deceptive.annotation.write_bytes(asap_xml([("", shapely.box(0, 0, 300, 300))]))
    assert mined.regions(deceptive) == []


def test_a_small_budget_works_through_the_slides_over_rounds(hospital):
    cases, mined = read_manifest(hospital / "manifest.csv")[:3], None
    for number in (1, 2, 3):
        mined = mined_from(cases, mined, number, max_tiles=1)
        assert len(mined.cases) == number


def test_loader_processes_and_the_cache_change_no_weight(hospital, tmp_path):
    cases = read_manifest(hospital / "manifest.csv")[:2]
    plain = train(random_model(), cases, Slides(SLIDES), TRAINING)
    cached = Slides(SLIDES, TileCache(tmp_path, 10**8))
    assert train(random_model(), cases, cached, TRAINING, workers=2) == plain
    assert plain.tiles == 100 and plain.weights != random_model().weights


NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
def test_fine_tuning_in_mixed_precision_learns(tmp_path, device):
    cases = read_manifest(write_patch_site(tmp_path / "s", ["train"] * 40, 0) / "manifest.csv")
    model, hardware = random_model(PATCHES), Hardware.choose(device)
    training = TRAINING.replace(tiles_per_case=48, tumour_share=0.5)
    trained = train(model, cases[:20], Patches(PATCHES), training, hardware)
    scorer = Scorer.load(Model.with_weights(model.spec, trained.weights), hardware)
    findings = list(Patches(PATCHES).examine(cases[20:], scorer, SetAside()))
    scores = {
        side: [f.outcome.score for f in findings if f.case.positive == side] for side in (0, 1)
    }
    assert min(scores[1]) > max(scores[0])


def test_a_slide_labelled_only_as_a_whole_trains_when_the_plan_says_so(hospital):
    cases = [replace(case, annotation=None) for case in read_manifest(hospital / "manifest.csv")]
    with pytest.raises(CohortError, match="tumour samples"):
        draw(cases)
    samples = draw(cases, Slides(SLIDES, slide_labels=True))
    assert {(s.case, s.tumour) for s in samples} == {(case, case.positive) for case in cases}
    assert all(np.hypot(s.x - 320, s.y - 320) < 310 for s in samples)


def test_hundreds_of_slides_give_the_same_batches_with_any_workers_and_bounded_handles(tmp_path):
    write_pyramid(tmp_path / "0.tif", texture(128, 128), 2.0)
    for index in range(1, 400):
        (tmp_path / f"{index}.tif").write_bytes((tmp_path / "0.tif").read_bytes())
    samples = [Sample(Case(tmp_path / f"{i}.tif", "p"), i % 99, 64, False) for i in range(400)]
    batches = Batches(samples, Slides(SLIDES), TRAINING.augmentation, 50, seed=0)
    handles = psutil.Process().num_fds()
    plain = torch.cat([batches[index].tiles for index in range(len(batches))])
    assert psutil.Process().num_fds() <= handles + MAX_OPEN_SLIDES
    for method in ("fork", "spawn"):
        loader = DataLoader(batches, batch_size=None, num_workers=4, multiprocessing_context=method)
        assert torch.cat([batch.tiles for batch in loader]).equal(plain)
