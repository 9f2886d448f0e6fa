"""Reading and augmenting five rounds of the `lymph-node` preset's tiles, from an empty cache."""

import json
import os
import time
from multiprocessing import get_context

import numpy as np
from torch.utils.data import DataLoader

from fedpath.imaging.cache import TileCache
from fedpath.plan.loading import load_plan
from fedpath_client.cohort.case import SetAside
from fedpath_client.memory import keep_freed_memory
from fedpath_client.modalities.slides import Slides
from fedpath_client.training.batches import Batches
from fedpath_client.training.sampling import draw_samples
from speed.bench import heading, row
from speed.inputs import SLIDES, scanned, training_site

PLAN = load_plan("lymph-node")


def drawn(cases, rounds, file):
    """Each round's samples, also written to a file for the peer."""
    rng, slides = np.random.default_rng(0), Slides(PLAN.recipe)
    samples = [draw_samples(cases, slides, PLAN.training, rng, SetAside()) for _ in range(rounds)]
    plain = [[(str(s.case.path), s.x, s.y, int(s.tumour)) for s in some] for some in samples]
    file.write_text(json.dumps(plain))
    return samples


def batches_of(samples, cache):
    slides, training = Slides(PLAN.recipe, TileCache(cache, 20 * 10**9)), PLAN.training
    return Batches(samples, slides, training.augmentation, training.batch_size, seed=0)


def read_all(rounds, cache, workers, result):
    keep_freed_memory()
    started = time.perf_counter()
    for samples in rounds:
        batches = batches_of(samples, cache)
        loader = DataLoader(
            batches, None, num_workers=workers, multiprocessing_context="fork" if workers else None
        )
        assert sum(len(batch.tiles) for batch in loader) == len(samples)
    result.write_text(str(time.perf_counter() - started))


def run(bench):
    cohorts = {
        "6 small slides at 0.5 µm/px": training_site(bench)[:6],
        "3 slides of mixed size and resolution": [scanned(bench, *slide) for slide in SLIDES],
    }
    heading("Slides", "Tiles", "Workers", "fedpath, s", "MONAI, s", "Ratio")
    for title, cases in cohorts.items():
        for workers in (0, len(os.sched_getaffinity(0))):
            out = bench.emptied("tiles")
            rounds = drawn(cases, 5, out / "samples.json")
            arguments = rounds, out / "cache", workers, out / "own"
            fresh = get_context("spawn").Process(target=read_all, args=arguments)
            fresh.start()
            fresh.join()
            bench.time_peer("monai", "monai_tiles", out / "samples.json", workers, out / "peer")
            own, peer = (float((out / name).read_text()) for name in ("own", "peer"))
            row(title, sum(map(len, rounds)), workers, own, peer, peer / own)
    bench.emptied("tiles")
