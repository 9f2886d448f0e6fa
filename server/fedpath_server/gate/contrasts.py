"""The candidate's lead over a rival, pooled over sites, with its standard error."""

import math
from collections.abc import Iterable, Mapping, Sequence

from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import Comparison, SubgroupFigures
from fedpath.metrics.pooling import pooled, shares
from fedpath.plan.recipe import MetricName
from fedpath.plan.schema import GateRules
from fedpath.verdict import Contrast, GroupKind

ALL_SITES = "all held-out sites"


def is_paired(comparison: Comparison, name: MetricName) -> bool:
    has_variances = all(name in pair for pair in comparison.paired_variances)
    return has_variances and all(figures.metric(name) for figures in comparison.figures)


def by_subgroup(answers: Iterable[Assessment]) -> dict[str, list[Comparison]]:
    found: dict[str, list[SubgroupFigures]] = {}
    for answer in answers:
        for title, subgroup in answer.subgroups.items():
            found.setdefault(title, []).append(subgroup)
    return {
        title + " (and a few others)" * any(s.widened for s in sites): [s.comparison for s in sites]
        for title, sites in found.items()
    }


def contrasts(
    rules: GateRules, metrics: Sequence[MetricName], answers: Mapping[str, Assessment]
) -> list[Contrast]:
    """With the incumbent: over all sites, at each, and in each subgroup that has figures."""
    groups: list[tuple[GroupKind, str, Sequence[Comparison]]] = [
        ("pooled", ALL_SITES, [answer.comparison for answer in answers.values()])
    ]
    groups += [("site", site, [answer.comparison]) for site, answer in answers.items()]
    groups += [("subgroup", *group) for group in by_subgroup(answers.values()).items()]
    found = (contrast(rules, name, *group) for name in metrics for group in groups)
    return [one for one in found if one]


def contrast(
    rules: GateRules,
    name: MetricName,
    kind: GroupKind,
    group: str,
    sites: Iterable[Comparison],
    rival: int = 1,
) -> Contrast | None:
    sites = [site for site in sites if is_paired(site, name)]
    own = [site.figures[0] for site in sites]
    ours, theirs = pooled(own, name), pooled((site.figures[rival] for site in sites), name)
    if not (ours and theirs):
        return None
    variances = (_variance(site, rival, name, rules.margin(name)) for site in sites)
    return Contrast(
        kind=kind,
        group=group,
        metric=name,
        candidate=ours,
        rival=theirs,
        sensitivity=pooled(own, "sensitivity") if name == "auc" else None,
        specificity=pooled(own, "specificity") if name == "auc" else None,
        standard_error=math.sqrt(
            sum(s**2 * v for s, v in zip(shares(own), variances, strict=True))
        ),
        positive_patients=sum(figures.positive_patients or 0 for figures in own),
        negative_patients=sum(figures.negative_patients or 0 for figures in own),
    )


def reaches_floors(rules: GateRules, found: Contrast) -> bool:
    floors = [
        (found.candidate, rules.floor(found.metric)),
        (found.sensitivity, rules.sensitivity_floor),
        (found.specificity, rules.specificity_floor),
    ]
    return all(estimate.value >= floor for estimate, floor in floors if estimate)


def _variance(site: Comparison, rival: int, name: MetricName, margin: float) -> float:
    """With a floor, because a small site may hold no patient on whom the models differ.

    A candidate that is worse by the margin might get just that share of patients wrong. The floor
    is the binomial variance of that share, so two perfect scores on few patients prove little.
    """
    own = site.figures[0]
    positives = own.positive_patients if name == "auc" else own.lesion_patients
    patients = max(1, min(positives or 0, own.negative_patients or 0))
    return max(site.paired_variances[rival - 1][name], margin * (1 - margin) / patients)
