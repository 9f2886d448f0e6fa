"""The four networks for mammograms: a step at their published size, and learning on phantoms."""

import argparse
import json
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import tifffile

from fedpath.bundle import Lineage, ModelCard, write_bundle
from fedpath.inference.hardware import Hardware
from fedpath.messages.tasks import Train
from fedpath.plan.loading import load_plan
from fedpath.plan.mammography import STAGES
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.cohort.readers import boxes_of
from fedpath_client.local_round import LocalTraining
from fedpath_client.memory import keep_freed_memory
from fedpath_server.demo.clinics import write_clinics
from fedpath_server.registry import Registry
from fedpath_server.rounds.base_model import base_model
from measuring import measure
from speed.bench import heading, row

EXAMPLES = Path(__file__).parents[1] / "examples/mammography"
PUBLISHED = {
    "gmic": {},
    "glam": {},
    "four-view": {"size_px": (2677, 1942), "mlo_size_px": (2974, 1748)},
    "end2end": {"size_px": (1152, 896), "standardise": False},
}


def step(name, site, bundle):
    """Seconds for a round of one step on two samples, in the last stage; and the peak GB."""
    keep_freed_memory()
    plan = load_plan("mammography")
    training = plan.training.replace(rounds=len(STAGES[name]) or 1, max_tiles=2)
    plan = plan.replace(
        model=plan.model.replace(architecture=name, base="random"),
        recipe=plan.recipe.replace(**PUBLISHED[name]),
        training=training,
    )
    model, cases = base_model(plan, Registry(SimpleNamespace(folder=bundle))), read_manifest(site)
    work = Train(run="0" * 32, round=training.rounds, seed=0, training=training, mining=plan.mining)
    started = time.perf_counter()
    done = LocalTraining("a", bundle, Hardware.choose(), 0, 1).run_round(work, model, cases)
    seconds = time.perf_counter() - started
    assert done.update.loss and done.weights != model.weights
    origin = {"plan_sha256": plan.digest(), "base_sha256": model.spec.weights_sha256}
    lineage = Lineage(run=0, round=0, base="random", training_sites=(), **origin)
    card = ModelCard(name=name, version=1, spec=model.spec, evaluation={}, lineage=lineage)
    write_bundle(bundle, card, model)
    return seconds, getrusage(RUSAGE_SELF).ru_maxrss / 1e6


def published(out, names, site, exams):
    heading(
        "", "A step, s", "GB", *(f"{exam.name}, {unit}" for exam in exams for unit in ("s", "GB"))
    )
    for name in names:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            cells = list(pool.submit(step, name, site, out / f"published-{name}").result())
        for exam in exams:
            results = out / f"predicted-{time.time_ns()}"
            cells += measure("client", "predict", out / f"published-{name}", exam, "--out", results)
        row(name, *cells)


def peaks_in_box(folder, cases):
    hits = []
    for case in cases:
        with tifffile.TiffFile(folder / f"{case.path.stem}.heatmap.tif") as tiff:
            saliency, cell_px = tiff.asarray(), tiff.shaped_metadata[0]["cell_px"]
        y, x = (np.array(np.unravel_index(saliency.argmax(), saliency.shape)) + 0.5) * cell_px
        left, top, right, bottom = boxes_of(case.subgroups)[0][0]
        hits.append(left <= x <= right and top <= y <= bottom)
    return f"{sum(hits)} of {len(hits)}"


def reduced(out, names, train, holdout):
    heading("", "Seconds", "Held-out AUC", "Sensitivity", "Specificity", "Gate", "Peak in the box")
    ill = [c for site in holdout for c in read_manifest(site / "manifest.csv") if c.positive]
    for name in names:
        plan, run = "demo-mammography" if name == "gmic" else EXAMPLES / f"{name}.toml", out / name
        sites = "--train", *train, "--holdout", *holdout
        seconds, _ = measure("server", "simulate", plan, *sites, "--out", run)
        result = json.loads((run / "result.json").read_text())
        figures = [
            fmean(result["sites"][site.name]["candidate"][metric]["value"] for site in holdout)
            for metric in ("auc", "sensitivity", "specificity")
        ]
        measure("client", "predict", run / "model", *holdout, "--out", run / "seen")
        row(name, seconds, *figures, result["verdict"], peaks_in_box(run / "seen", ill))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--networks", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--only", choices=("published", "reduced"))
    parser.add_argument("--exams", nargs="*", type=Path, default=[], help="folders of four views")
    args = parser.parse_args()
    train, holdout = write_clinics(args.out / "clinics")
    if args.only != "reduced":
        published(args.out, args.networks, train[0] / "manifest.csv", args.exams)
    if args.only != "published":
        reduced(args.out, args.networks, train, holdout)


if __name__ == "__main__":
    main()
