"""Makes the table of docs/results.md: federated against pooled and local, and each method's effect.

    python benchmarks/retraining.py OUT --patches COHORT --slides COHORT...

A cohort is a folder with the training sites a, b and c and the held-out sites d and e. Patches are
trained with several seeds; each cohort of slides with a seed of its own. Training is by `server
compare`, which never sees d and e. Each model is then scored there, for the table alone. Run again,
the command resumes.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
import tomli_w

from fedpath.bundle import read_bundle
from fedpath.inference.hardware import Hardware
from fedpath.inference.scorer import Scorer
from fedpath.logits import logit_of
from fedpath.metrics.bootstrap import measure
from fedpath.plan.loading import load_plan
from fedpath_client.cohort.case import SetAside
from fedpath_client.cohort.manifest import read_manifest
from fedpath_client.evaluation.models import outcomes_on_same_cases

TRAINING, HELD_OUT = "abc", "de"
FEDERATED, UNMINED = "as planned", "without mining"
PATCH_VARIANTS = {
    "with CLAHE": {"recipe": {"clahe": {"cell_px": 32}}},
    "without stain augmentation": {"training": {"augmentation": {"stain": 0}}},
}
SLIDE_VARIANTS = {UNMINED: {"mining": {"enabled": False}}}


def compare(out, cohort, plan, variants, *options):
    """Each arm's runs. What an earlier call trained in `out` is not trained again."""
    out.mkdir(parents=True, exist_ok=True)
    (out / "plan.toml").write_text(tomli_w.dumps(plan.model_dump(mode="json", exclude_none=True)))
    (out / "variants.toml").write_text(tomli_w.dumps(variants))
    command = [Path(sys.executable).with_name("server"), "compare", out / "plan.toml", "--json"]
    command += ["--out", out, "--train", *(cohort / site for site in TRAINING), *options]
    command += ["--variants", out / "variants.toml"] if variants else []
    said = subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE).stdout
    return {arm["name"]: arm["runs"] for arm in json.loads(said)["arms"]}


def held_out(run, cohort):
    """As `client evaluate` scores them, and with each lesion's and false detection's score."""
    record = Path(run["bundle"]).with_name("held-out.json")
    if record.exists():
        return json.loads(record.read_text())
    card, model = read_bundle(Path(run["bundle"]))
    scorer, result = Scorer.load(model, Hardware.choose()), defaultdict(list)
    for site in HELD_OUT:
        cases, set_aside = read_manifest(cohort / site / "manifest.csv"), SetAside()
        (outcomes,) = outcomes_on_same_cases([scorer], cases, set_aside)
        if set_aside:
            sys.exit(f"{len(set_aside)} cases of site {site} could not be read")
        figures = measure(outcomes, card.evaluation)
        for name in model.spec.recipe.metrics:
            result[name].append(figures.metric(name).value)
        for outcome in filter(lambda outcome: outcome.matches, outcomes):
            result["lesions"] += outcome.matches.lesion_scores.tolist()
            result["false"] += [] if outcome.positive else outcome.matches.false_scores.tolist()
    result["threshold"] = logit_of(model.spec.thresholds.probability)
    record.write_text(json.dumps(result))
    return result


def false_at_equal_sensitivity(mined, unmined):
    """Each model's threshold is raised or lowered until it just finds the same number of lesions.

    That number is what the model without mining finds as it stands, if the other can reach it.
    """
    found = min(
        int((np.array(unmined["lesions"]) >= unmined["threshold"]).sum()),
        int(np.isfinite(mined["lesions"]).sum()),
    )
    counts = [
        int((np.array(one["false"]) >= sorted(one["lesions"])[-found]).sum()) if found else 0
        for one in (mined, unmined)
    ]
    return found, len(mined["lesions"]), *counts


def print_rows(data, arms):
    for name, results in arms.items():
        cells = [data, "federated" if name == FEDERATED else name, len(results)]
        cells.append(f"{fmean(run['score'] for run, _ in results):.3f}")
        for metric in ("auc", "froc"):
            means = [fmean(scored[metric]) for _, scored in results if metric in scored]
            spread = f" ({min(means):.3f} to {max(means):.3f})" if len(means) > 1 else ""
            cells.append(f"{fmean(means):.3f}{spread}" if means else "")
        print("|", " | ".join(map(str, cells)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--patches", type=Path)
    parser.add_argument("--slides", type=Path, nargs="*", default=[])
    parser.add_argument("--seeds", type=int, default=3, help="for patches")
    parser.add_argument("--variant-seeds", type=int, default=3, help="for CLAHE and stain")
    parser.add_argument("--slide-baselines", type=int, default=3, help="on how many cohorts")
    args = parser.parse_args()

    patches, slides = {}, defaultdict(list)
    if args.patches:
        common = args.out / "patches", args.patches, load_plan("pcam")
        arms = compare(*common, {}, "--repeats", args.seeds)
        if args.variant_seeds:
            few = "--no-baselines", "--repeats", args.variant_seeds
            arms = compare(*common, PATCH_VARIANTS, *few) | arms
        for name, runs in arms.items():
            patches[name] = [(run, held_out(run, args.patches)) for run in runs]
    for seed, cohort in enumerate(args.slides):
        plan = load_plan("lymph-node-quick").replace(seed=seed)
        baselines = "--baselines" if seed < args.slide_baselines else "--no-baselines"
        arms = compare(args.out / f"slides-{seed}", cohort, plan, SLIDE_VARIANTS, baselines)
        for name, (run,) in arms.items():
            slides[name].append((run, held_out(run, cohort)))

    order = [FEDERATED, "pooled", *(f"only {s}" for s in TRAINING), *PATCH_VARIANTS, UNMINED]
    print("| Data | Training | Runs | Validation | Held-out AUC | Held-out FROC |")
    print("|---|---|---|---|---|---|")
    for data, arms in (("patches", patches), ("slides", slides)):
        print_rows(data, {name: arms[name] for name in order if name in arms})
    for (_, mined), (_, unmined) in zip(slides[FEDERATED], slides[UNMINED], strict=True):
        line = "Finding {} of {} lesions: {} false detections with mining, {} without."
        print(line.format(*false_at_equal_sensitivity(mined, unmined)))


if __name__ == "__main__":
    main()
