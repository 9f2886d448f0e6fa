"""10,000 bootstrap samples of AUC and FROC, on simulated scores."""

import json
import time

import numpy as np

from fedpath.metrics.lesions import Matches
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.resampling import bootstrap
from fedpath.metrics.statistics import Auc, Froc
from speed.bench import heading, row

SAMPLES = 10_000
SIZES = {48: 2000, 129: 1000, 1290: 100}
"""Slides, and how many samples the loop is timed on. Its time is then scaled up."""


def simulated(slides):
    """Two in five are positive, with three lesions; any has eight false detections on average."""
    rng = np.random.default_rng(0)
    for slide in range(slides):
        positive = slide % 5 < 2
        hits = rng.beta(4, 2, (1 + rng.poisson(2)) * positive)
        false = rng.beta(1, 4, rng.poisson(8))
        yield Outcome(str(slide), positive, max([0, *hits, *false]), Matches(hits, false))


def run(bench):
    heading("Slides", "fedpath, s", "The loop, s", "Ratio", "Difference of the mean AUC", "FROC")
    for slides, looped in SIZES.items():
        outcomes, out = list(simulated(slides)), bench.emptied("resampling")
        started = time.perf_counter()
        statistics = {"auc": Auc(outcomes), "froc": Froc(outcomes, "camelyon16")}
        replicates = bootstrap(outcomes, statistics, SAMPLES)
        own = time.perf_counter() - started
        cases = [
            {
                "positive": o.positive,
                "score": o.score,
                "hits": o.matches.lesion_scores.tolist(),
                "false": o.matches.false_scores.tolist(),
            }
            for o in outcomes
        ]
        (out / "cases.json").write_text(json.dumps(cases))
        bench.time_peer("monai", "metric_loop", out / "cases.json", looped, out / "result.json")
        seconds, *means = json.loads((out / "result.json").read_text())
        seconds *= SAMPLES / looped
        gaps = (f"{m - r.mean():.4f}" for m, r in zip(means, replicates.values(), strict=True))
        row(slides, own, round(seconds), round(seconds / own), *gaps)
