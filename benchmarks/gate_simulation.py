"""How often the gate passes a candidate whose true quality is known, for docs/results.md.

    python benchmarks/gate_simulation.py [--federations 1000] [--resamples 1000]

Each federation has two held-out sites, half of whose patients are positive, with one case each.
Scores are normal, and the two models' correlate. Sites' figures and the rulings come from the
product's own code, under the default rules.
"""

import argparse
import logging
import math
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from statistics import NormalDist, fmean

import numpy as np
from scipy.optimize import brentq

from fedpath.messages.replies import Assessment
from fedpath.metrics.bootstrap import compare, measure
from fedpath.metrics.lesions import MISSED, Matches
from fedpath.metrics.outcome import Outcome
from fedpath.metrics.pooling import pooled
from fedpath.metrics.statistics import FALSE_POSITIVE_RATES
from fedpath.plan.schema import Evaluation, GateRules
from fedpath.terminal import progress
from fedpath_server.gate.rules import apply_rules, overall

LEVELS = (0.85, 0.95, 0.99)
CORRELATION = 0.7
LOOKALIKES = 10
"""The mean number on a slide of regions that could become false detections."""
VALIDATION_PATIENTS = 60
RULES, NORMAL = GateRules(), NormalDist()


@dataclass(frozen=True)
class Case:
    metric: str
    level: float
    """The incumbent's true figure."""
    candidate: str
    """`equal`; `shifted`, a little worse on all; or `misses`, alike but for some outright."""
    patients: int

    @property
    def truths(self):
        loss = RULES.margin(self.metric) * (self.candidate != "equal")
        return self.level - loss, self.level


def paired_noise(rng, count, case):
    """A row for each model, the candidate first."""
    shared = 1 if case.candidate == "misses" else CORRELATION
    common, own = rng.normal(size=count), rng.normal(size=(2, count))
    return math.sqrt(shared) * common + math.sqrt(1 - shared) * own


def patches(rng, case, patients):
    positive = np.arange(patients) % 2 == 1
    levels = [case.level] * 2 if case.candidate == "misses" else case.truths
    shifts = [math.sqrt(2) * NORMAL.inv_cdf(level) for level in levels]
    scores = paired_noise(rng, patients, case) + np.outer(shifts, positive)
    if case.candidate == "misses":
        scores[0, positive & (rng.random(patients) > case.truths[0] / case.level)] = MISSED
    return [
        [Outcome(str(i), bool(positive[i]), s, None, shift / 2) for i, s in enumerate(row.tolist())]
        for row, shift in zip(scores, shifts, strict=True)
    ]


@cache
def lesion_shift(froc):
    cuts = [NORMAL.inv_cdf(1 - rate / LOOKALIKES) for rate in FALSE_POSITIVE_RATES]
    return brentq(lambda shift: fmean(NORMAL.cdf(shift - cut) for cut in cuts) - froc, -5, 15)


def slides(rng, case, patients):
    """A positive slide has two lesions on average, and half their variance is the patient's."""
    levels = [case.level] * 2 if case.candidate == "misses" else case.truths
    shifts = np.array([[lesion_shift(level)] for level in levels])
    called_from = NORMAL.inv_cdf(1 - 0.5 / LOOKALIKES)
    models = [], []
    for patient in range(patients):
        count = patient % 2 * (1 + rng.poisson(1))
        hits = shifts + (paired_noise(rng, 1, case) + paired_noise(rng, count, case)) / 2**0.5
        if case.candidate == "misses":  # never the first, so AUC hardly notices
            lost = rng.random(count) < 2 * (1 - case.truths[0] / case.level)
            hits[0, 1:][lost[1:]] = MISSED
        false = paired_noise(rng, rng.poisson(rng.gamma(2, LOOKALIKES / 2)), case)
        for outcomes, own, wrong in zip(models, hits, false, strict=True):
            score = max(own.max(initial=MISSED), wrong.max(initial=MISSED))
            outcomes.append(
                Outcome(str(patient), count > 0, score, Matches(own, wrong), called_from)
            )
    return models


def federation(case, resamples, seed):
    """Whether the gate, its rule on this metric alone, and the best mean AUC would promote."""
    rng = np.random.default_rng([seed, *repr(case).encode()])
    draw, settings = (
        patches if case.metric == "auc" else slides,
        Evaluation(bootstrap_samples=resamples),
    )
    sites = {name: compare(draw(rng, case, case.patients), settings) for name in "de"}
    validation = measure(draw(rng, case, VALIDATION_PATIENTS)[0], settings)
    answers = {name: Assessment(comparison=site, set_aside=0) for name, site in sites.items()}
    metrics = ["auc"] if case.metric == "auc" else ["auc", "froc"]
    rulings = apply_rules(RULES, metrics, ["it"], answers, {}, [validation])
    alone = [r for r in rulings if r.rule == f"{case.metric.upper()} against it"]
    ours, theirs = (fmean(site.figures[m].auc.value for site in sites.values()) for m in (0, 1))
    own = [site.figures[0] for site in sites.values()]
    intervals = [own[0].metric(case.metric), own[1].metric(case.metric), pooled(own, case.metric)]
    first, second, both = (i.low <= case.truths[0] <= i.high for i in intervals)
    return {
        "gate": overall(rulings) == "pass",
        "rule": overall(alone) == "pass",
        "best mean": ours > theirs,
        "site": (first + second) / 2,
        "pooled": both,
    }


def rates(case, federations, resamples, mapping=map):
    results = list(mapping(partial(federation, case, resamples), range(federations)))
    return {key: fmean(result[key] for result in results) for key in results[0]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--federations", type=int, default=1000)
    parser.add_argument("--resamples", type=int, default=1000)
    parser.add_argument("--processes", type=int)
    args = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    passing = [("shifted", 20), ("shifted", 200), ("misses", 20), ("misses", 200), ("equal", 200)]
    columns = [*passing, ("equal", 100)]
    rows = [(metric, level) for metric in ("auc", "froc") for level in LEVELS]
    results = {}
    with (
        ProcessPoolExecutor(args.processes) as pool,
        progress("Cases", len(rows) * len(columns)) as advance,
    ):
        for case in (Case(*row, *column) for row in rows for column in columns):
            mapping = partial(pool.map, chunksize=25)
            results[case] = rates(case, args.federations, args.resamples, mapping)
            advance(1)

    for keys, shown in (
        (("gate", "rule", "best mean"), passing),
        (("site", "pooled"), columns[5:]),
    ):
        print(f"\nPer cent: {' / '.join(keys)}\n")
        print("| Incumbent |", " | ".join(f"{kind}, {n}" for kind, n in shown), "|")
        print("|---" * (len(shown) + 1) + "|")
        for metric, level in rows:
            found = (results[Case(metric, level, *column)] for column in shown)
            cells = (" / ".join(f"{100 * one[key]:.1f}" for key in keys) for one in found)
            print(f"| {metric.upper()} {level} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
