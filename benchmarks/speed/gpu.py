"""On a GPU, the DenseNet from slide files, beside tensors that are already on the device.

python -m speed gpu needs neither Flower nor MLflow, and compares with MONAI if that is installed.
"""

import time

import numpy as np
import torch

from fedpath.bundle import read_bundle
from fedpath.imaging.slide import Slide
from fedpath.imaging.tissue import find_tissue
from fedpath.inference.hardware import Hardware
from fedpath.inference.heatmap import make_heatmap
from fedpath.inference.scorer import Scorer
from fedpath.messages.tasks import Train
from fedpath_client.cohort.case import SetAside
from fedpath_client.settings import Settings
from fedpath_client.training.learner import Learner
from fedpath_client.training.trainer import fine_tune
from speed.bench import heading, row
from speed.inputs import SLIDES, scanned, trained, training_site
from speed.tiles import PLAN, batches_of, drawn

WORK = Train(run="0" * 32, round=1, seed=0, training=PLAN.training, mining=PLAN.mining)


def timed(hardware, work, repeats=1):
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.ones(1, device=hardware.device).item()  # waits for the device
    return (time.perf_counter() - started) / repeats


def training_rates(model, hardware, batches, workers, repeats):
    """Tiles a second: from files, and on the device."""
    tiles, labels = (tensor.to(hardware.device) for tensor in batches[0][:2])
    learner, rng = Learner(model, WORK, hardware), np.random.default_rng(0)
    timed(hardware, lambda: learner.step(tiles, labels, 1e-4))
    step = timed(hardware, lambda: learner.step(tiles, labels, 1e-4), repeats)
    whole = timed(
        hardware, lambda: fine_tune(model, batches, WORK, hardware, workers, rng, SetAside())
    )
    return len(batches) * len(tiles) / whole, len(tiles) / step


def heatmap_rates(model, hardware, path, repeats):
    """Cells a second: from the file, and on the device. Also how many cells there are."""
    scorer, recipe, made = Scorer.load(model, hardware), model.spec.recipe, []
    side = scorer.region_px - recipe.stride_px + recipe.tile_px
    region = torch.zeros(side, side, 3, dtype=torch.uint8, device=hardware.device)
    cells = scorer.region(region).size
    one = timed(hardware, lambda: scorer.region(region), repeats)
    with Slide(path) as slide:
        whole = timed(
            hardware, lambda: made.append(make_heatmap(slide, find_tissue(slide), scorer))
        )
    return made[0].tiles / whole, cells / one, made[0].tiles


def run(bench):
    hardware = Hardware.choose()
    if hardware.device.type != "cuda":
        print("There is no GPU, so this is not measured.")
        return
    bundle, out = trained(bench, "densenet-valid", 64), bench.emptied("gpu")
    (_, model), slide = read_bundle(bundle), scanned(bench, *SLIDES[-1]).path
    workers = Settings(role="train", manifest="").workers(on_gpu=True)
    (samples,) = drawn(training_site(bench) * 16, 1, out / "samples.json")
    training = training_rates(model, hardware, batches_of(samples, out / "cache"), workers, 100)
    *heatmaps, cells = heatmap_rates(model, hardware, slide, 20)
    peer = ["not installed"] * 2
    if bench.python("monai").exists():
        bench.time_peer("monai", "monai_tiles", out / "samples.json", workers, out / "peer", bundle)
        bench.time_peer("monai", "monai_heatmap", bundle, slide, out)
        seconds = [float((out / name).read_text()) for name in ("peer", "seconds")]
        peer = [round(len(samples) / seconds[0]), round(cells / seconds[1])]
    heading(torch.cuda.get_device_name(), "From files", "On the device", "MONAI")
    row("Training, tiles a second", *map(round, training), peer[0])
    row("Heatmaps, cells a second", *map(round, heatmaps), peer[1])
