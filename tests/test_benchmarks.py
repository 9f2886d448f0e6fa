"""The benchmark for GPUs, on whatever device there is."""

import pytest
import torch

from fedpath.inference.hardware import Hardware
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.modalities.slides import Slides
from fedpath_client.training.batches import Batches
from fedpath_client.training.sampling import Sample
from helpers import SLIDES, random_model
from speed.gpu import PLAN, heatmap_rates, training_rates

NO_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NO_GPU)])
def test_it_measures_both_rates(hospital, device):
    case, hardware = read_manifest(hospital / "manifest.csv")[0], Hardware.choose(device)
    samples = [Sample(case, 300, 300 + index, bool(index % 2)) for index in range(8)]
    batches = Batches(samples, Slides(SLIDES), PLAN.training.augmentation, 4, seed=0)
    assert min(training_rates(random_model(), hardware, batches, workers=0, repeats=1)) > 0
    *rates, cells = heatmap_rates(random_model(), hardware, case.path, repeats=1)
    assert min(rates) > 0 and 800 < cells < 1600
