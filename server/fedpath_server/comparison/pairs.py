"""Testing each two arms against each other, from the intervals that sites have already given."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from statistics import NormalDist, fmean

from fedpath.metrics.figures import Estimate
from fedpath.metrics.pooling import weighted_sum
from fedpath.records import Record
from fedpath.terminal import print_table

_ROWS_PRINTED = 30
_Z_95 = NormalDist().inv_cdf(0.975)


class Pair(Record):
    better: str
    worse: str
    metric: str
    lead: Estimate
    p: float
    adjusted: float
    """By Bonferroni's rule, over all pairs and metrics."""


def overall(cells: Iterable[Sequence[Estimate]]) -> Estimate:
    """A cell is one site's patients in one fold, with an estimate from each seed."""
    means = [
        Estimate(
            **{end: fmean(getattr(one, end) for one in seeds) for end in Estimate.model_fields}
        )
        for seeds in cells
    ]
    return weighted_sum(means, [1 / len(means)] * len(means))


def pairs_of(arms: Mapping[str, Mapping[str, Estimate]]) -> list[Pair]:
    """Arms are taken as independent. They share patients, so the true p is smaller."""
    found = []
    for names in combinations(arms, 2):
        for metric in sorted(arms[names[0]].keys() & arms[names[1]].keys()):
            better, worse = sorted(names, key=lambda name: -arms[name][metric].value)
            lead = weighted_sum([arms[better][metric], arms[worse][metric]], [1, -1])
            error = (lead.value - lead.low) / _Z_95
            p = 2 * NormalDist().cdf(-lead.value / error) if error else float(not lead.value)
            found.append(
                Pair(better=better, worse=worse, metric=metric, lead=lead, p=p, adjusted=p)
            )
    adjusted = (pair.replace(adjusted=min(1, pair.p * len(found))) for pair in found)
    return sorted(adjusted, key=lambda pair: pair.p)


def print_pairs(pairs: Sequence[Pair]) -> None:
    rows = [
        (p.better, p.worse, p.metric.upper(), str(p.lead), f"{p.p:.2g}", f"{p.adjusted:.2g}")
        for p in pairs[:_ROWS_PRINTED]
    ]
    print_table(("arm", "against", "", "lead", "p", "after Bonferroni"), rows)
    if len(pairs) > len(rows):
        print(f"These are the {len(rows)} clearest of {len(pairs)} tests; --json has all.")
