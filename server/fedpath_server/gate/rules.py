"""From the held-out sites' figures to pass, fail or insufficient. Pure functions."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import Comparison, Figures
from fedpath.metrics.pooling import pooled, weighted_sum
from fedpath.plan.recipe import MetricName
from fedpath.plan.schema import GateRules
from fedpath.verdict import Answer, Contrast, Ruling
from fedpath_server.gate.contrasts import (
    ALL_SITES,
    by_subgroup,
    contrast,
    contrasts,
    reaches_floors,
)
from fedpath_server.gate.evidence import evidence


def overall(rulings: Iterable[Ruling]) -> Answer:
    answers = {ruling.answer for ruling in rulings}
    return "fail" if "fail" in answers else "pass" if answers == {"pass"} else "insufficient"


def more_patients(rulings: Sequence[Ruling]) -> int | None:
    """Each site's own lack adds up; the pooled rules are served by the same new patients."""
    at_sites = sum(r.more_patients or 0 for r in rulings if r.kind == "evidence")
    needed = max([at_sites, *(ruling.more_patients or 0 for ruling in rulings)])
    return needed if needed and overall(rulings) == "insufficient" else None


def apply_rules(
    rules: GateRules,
    metrics: Sequence[MetricName],
    rivals: Sequence[str],
    answers: Mapping[str, Assessment],
    absent: Mapping[str, str],
    validation: Sequence[Figures],
) -> list[Ruling]:
    """Each answer has the candidate's figures, then those of each of the named rivals."""
    rulings = evidence(rules, metrics, answers, absent)
    sites = [answer.comparison for answer in answers.values()]
    against_rivals = list(_non_inferiority(rules, metrics, rivals, sites))
    if overall(rulings) != "pass":
        # Nothing is decided, but the coordinator should learn the whole shortage at once.
        short = (r for r in against_rivals if r.answer == "insufficient" and r.more_patients)
        return [*rulings, *short]
    own, found = [site.figures[0] for site in sites], contrasts(rules, metrics, answers)
    parts = [one for one in found if one.kind != "pooled"]
    return [
        *rulings,
        *_floors(rules, metrics, own),
        *against_rivals,
        *_false_detections(rules, own),
        *(_drop(rules, name, validation, own) for name in metrics if rules.max_drop(name) < 1),
        *(_not_clearly_worse(rules, one, len(parts)) for one in parts),
        *_unreported(rules, metrics, answers, parts),
    ]


def _floors(
    rules: GateRules, metrics: Sequence[MetricName], sites: Sequence[Figures]
) -> Iterator[Ruling]:
    """Without the one on sensitivity, calling nothing would meet the limit on false detections."""
    floors = [(name.upper(), pooled(sites, name), rules.floor(name)) for name in metrics]
    floors.append(("sensitivity", pooled(sites, "sensitivity"), rules.sensitivity_floor))
    if not pooled(sites, "false_per_slide"):
        floors.append(("specificity", pooled(sites, "specificity"), rules.specificity_floor))
    for title, estimate, floor in floors:
        answer: Answer = "insufficient"
        if estimate:
            answer = "pass" if estimate.value >= floor else "fail"
        detail = f"pooled {estimate or 'not reported'}; the floor is {floor:g}"
        yield Ruling(kind="floor", rule=f"{title} floor", answer=answer, detail=detail)


def _non_inferiority(
    rules: GateRules,
    metrics: Sequence[MetricName],
    rivals: Sequence[str],
    sites: Sequence[Comparison],
) -> Iterator[Ruling]:
    for name in metrics:
        for index, rival in enumerate(rivals, start=1):
            if found := contrast(rules, name, "pooled", ALL_SITES, sites, index):
                yield _against(rules, found, rival)


def _against(rules: GateRules, found: Contrast, rival: str) -> Ruling:
    margin, (low, high) = rules.margin(found.metric), found.bounds(rules.confidence)
    answer: Answer = "pass" if low > -margin else "fail" if high < 0 else "insufficient"
    digits = 3 if round(low + margin, 3) else 5
    detail = f"lead {found.lead:+.3f}, at least {low:+.{digits}f}; it must be above {-margin:+g}"
    more = None
    if answer == "insufficient" and found.lead > -margin:
        growth = ((found.lead - low) / (found.lead + margin)) ** 2
        more = _roughly(found.patients * (growth - 1))
        detail += f", which takes about {more:,} more patients"
    elif answer == "insufficient":
        detail += ", which more patients like these would not bring"
    rule = f"{found.metric.upper()} against {rival}"
    return Ruling(kind="rival", rule=rule, answer=answer, detail=detail, more_patients=more)


def _roughly(count: float) -> int:
    """Rounded up to two figures."""
    step: int = 10 ** max(0, len(str(int(count))) - 2)
    return (math.floor(count / step) + 1) * step


def _false_detections(rules: GateRules, sites: Sequence[Figures]) -> Iterator[Ruling]:
    """Not where no site has slides to count them on."""
    if estimate := pooled(sites, "false_per_slide"):
        limit, specificity = rules.max_false_detections, pooled(sites, "specificity")
        cleared = f", with {specificity.value:.0%} of them clear" if specificity else ""
        yield Ruling(
            kind="false detections",
            rule="false detections",
            answer="pass" if estimate.value <= limit else "fail",
            detail=f"{estimate} per negative slide{cleared}; the limit is {limit:g}",
        )


def _drop(
    rules: GateRules, name: MetricName, validation: Sequence[Figures], sites: Sequence[Figures]
) -> Ruling:
    before, after, limit = pooled(validation, name), pooled(sites, name), rules.max_drop(name)
    answer: Answer = "insufficient"
    detail = (
        f"no training site reported its validation {name.upper()}; they add validation patients, "
        f"or a new plan has max_{name}_drop = 1"
    )
    if before and after:
        drop = weighted_sum([before, after], [1, -1])
        answer = "pass" if drop.value <= limit else "fail" if drop.low > limit else "insufficient"
        detail = (
            f"from {before.value:.3f} on validation to {after.value:.3f} held out; "
            f"it may drop by {limit:g}"
        )
    return Ruling(kind="drop", rule=f"{name.upper()} drop", answer=answer, detail=detail)


def _not_clearly_worse(rules: GateRules, found: Contrast, checks: int) -> Ruling:
    """A loss that chance could explain, among so many checks, stops a model but is no fail."""
    assert found.kind != "pooled"
    margin, floor = rules.margin(found.metric), rules.floor(found.metric)
    corrected = 1 - (1 - rules.confidence) / checks
    answer: Answer = "pass"
    detail = f"{found.candidate}, lead {found.lead:+.3f}"
    if found.bounds(corrected)[1] < -margin:
        answer, detail = "fail", f"{detail}: shown to be worse by over {margin:g}"
    elif found.candidate.high < floor:
        answer, detail = "fail", f"{detail}: shown to be under the floor of {floor:g}"
    elif found.sensitivity and found.sensitivity.high < rules.sensitivity_floor:
        answer = "fail"
        detail += f": its sensitivity, {found.sensitivity}, is shown to be under the floor"
    elif found.bounds(rules.confidence)[1] < -margin:
        answer = "insufficient"
        detail += f": worse by over {margin:g}, though one of {checks} checks may be so by chance"
    elif not reaches_floors(rules, found):
        if found.sensitivity and found.specificity:
            detail += f"; sensitivity {found.sensitivity.value:.2f}"
            detail += f", specificity {found.specificity.value:.2f}"
        detail += ": no stop, but under a floor and so outside the scope"
    rule = f"{found.metric.upper()} {'at' if found.kind == 'site' else 'in'} {found.group}"
    return Ruling(kind=found.kind, rule=rule, answer=answer, detail=detail)


def _unreported(
    rules: GateRules,
    metrics: Sequence[MetricName],
    answers: Mapping[str, Assessment],
    found: Sequence[Contrast],
) -> Iterator[Ruling]:
    reported = {(one.group, one.metric) for one in found if one.kind == "subgroup"}
    for title, sites in by_subgroup(answers.values()).items():
        if missing := [name for name in metrics if (title, name) not in reported]:
            reasons = sorted({str(site.figures[0].reason(missing[0])) for site in sites})
            detail = f"no site reports its {missing[0].upper()} ({'; '.join(reasons)})"
            yield Ruling(
                kind="subgroup",
                rule=f"evidence in {title}",
                answer="insufficient" if rules.require_subgroups else "pass",
                detail=detail if rules.require_subgroups else f"outside the scope: {detail}",
            )
