"""The `lymph-node-quick` preset at three sites, and how its model then does at two others."""

from statistics import fmean

from fedpath.bundle import Model, read_bundle
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from fedpath.metrics.bootstrap import measure
from fedpath.plan.loading import load_plan
from fedpath_client.cohort.case import SetAside
from fedpath_client.evaluation.models import outcomes_on_same_cases
from speed.bench import heading, row
from speed.federations import run_fedpath, run_flower
from speed.inputs import cases_at, cohort


def held_out(bench, plan, model):
    scorer = Scorer.load(model, Hardware.choose())
    figures = [
        measure(*outcomes_on_same_cases([scorer], cases, SetAside()), plan.evaluation)
        for cases in (cases_at(bench, site, "test") for site in "de")
    ]
    return [fmean(one.metric(name).value for one in figures) for name in ("auc", "froc")]


def run(bench):
    plan, sites = load_plan("lymph-node-quick"), [cohort(bench) / name for name in "abc"]
    out = bench.emptied("own")
    [(own, record)] = run_fedpath(out, [plan], sites)
    heading("", "Seconds", "Held-out AUC", "Held-out FROC", "Ratio")
    _, model = read_bundle(out / "hub/models" / plan.name / "1")
    row("fedpath", own, *held_out(bench, plan, model), "")

    base = Model.read(record.base, out / "hub/runs/1/round-0.safetensors")
    out = bench.emptied("flower")
    seconds = run_flower(bench, out, plan, base, sites)
    model = Model.with_weights(base.spec, (out / "last.safetensors").read_bytes())
    row("stock Flower with MONAI", seconds, *held_out(bench, plan, model), seconds / own)
