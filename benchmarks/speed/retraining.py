"""The `lymph-node-quick` preset at three sites, and how its model then does at two others."""

from statistics import fmean

from fedpath.bundle import Model, read_bundle, write_bundle
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from fedpath.metrics.bootstrap import measure
from fedpath.plan.loading import load_plan
from fedpath_client.cohort.case import SetAside
from fedpath_client.evaluation.models import outcomes_on_same_cases
from speed.bench import heading, row
from speed.federations import run_fedpath, run_flower
from speed.inputs import cases_at, cohort

RETRAINED = "retrained"


def held_out(bench, scorer):
    """Each site's outcomes."""
    sites = (cases_at(bench, site, "test") for site in "de")
    return [outcomes_on_same_cases([scorer], cases, SetAside())[0] for cases in sites]


def mean_figures(sites, evaluation):
    figures = [measure(outcomes, evaluation) for outcomes in sites]
    return [fmean(one.metric(name).value for one in figures) for name in ("auc", "froc")]


def run(bench):
    plan, sites = load_plan("lymph-node-quick"), [cohort(bench) / name for name in "abc"]

    def figures(model):
        return mean_figures(held_out(bench, Scorer.load(model, Hardware.choose())), plan.evaluation)

    out = bench.emptied("own")
    [(own, record)] = run_fedpath(out, [plan], sites)
    card, model = read_bundle(out / "hub/models" / plan.name / "1")
    write_bundle(bench.out / RETRAINED, card, model)
    heading("", "Seconds", "Held-out AUC", "Held-out FROC", "Ratio")
    row("fedpath", own, *figures(model), "")

    base = Model.read(record.base, out / "hub/runs/1/round-0.safetensors")
    out = bench.emptied("flower")
    seconds = run_flower(bench, out, plan, base, sites)
    model = Model.with_weights(base.spec, (out / "last.safetensors").read_bytes())
    row("stock Flower with MONAI", seconds, *figures(model), seconds / own)
