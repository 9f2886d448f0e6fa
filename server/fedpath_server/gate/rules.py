"""From the held-out sites' figures to pass, fail or insufficient. Pure functions."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean

from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import Comparison, Metric
from fedpath.plan.recipe import MetricName
from fedpath.plan.schema import GateRules
from fedpath.verdict import Answer, Ruling


@dataclass(frozen=True)
class _Lead:
    """The candidate's advantage over a rival."""

    value: float
    variance: float

    def bounds(self, confidence: float) -> tuple[float, float]:
        reach = NormalDist().inv_cdf(confidence) * math.sqrt(self.variance)
        return self.value - reach, self.value + reach


def overall(rulings: Sequence[Ruling]) -> Answer:
    answers = {ruling.answer for ruling in rulings}
    return "fail" if "fail" in answers else "pass" if answers == {"pass"} else "insufficient"


def apply_rules(
    rules: GateRules,
    metrics: Sequence[MetricName],
    rivals: Sequence[str],
    answers: Mapping[str, Assessment],
    absent: Mapping[str, str],
) -> list[Ruling]:
    """Each answer has the candidate's figures, then those of each of the named rivals."""
    evidence = [_ruling(f"evidence at {s}", "insufficient", why) for s, why in absent.items()]
    evidence += [_evidence(rules, metrics, site, answer) for site, answer in answers.items()]
    if not evidence:
        return [_ruling("evidence", "insufficient", "no held-out site has been invited")]
    if overall(evidence) != "pass":
        return evidence
    sites = {site: answer.comparison for site, answer in answers.items()}
    return [*evidence, *(r for name in metrics for r in _judge(rules, name, rivals, sites))]


def _ruling(rule: str, answer: Answer, detail: str) -> Ruling:
    return Ruling(rule=rule, answer=answer, detail=detail)


def _evidence(
    rules: GateRules, metrics: Sequence[MetricName], site: str, answer: Assessment
) -> Ruling:
    rule, first = f"evidence at {site}", answer.comparison.figures[0]
    aside = f"; cases set aside: {answer.set_aside}" if answer.set_aside else ""
    for name in metrics:
        paired = all(name in pair for pair in answer.comparison.paired_variances)
        if not paired or any(f.metric(name) is None for f in answer.comparison.figures):
            return _ruling(rule, "insufficient", f"{name.upper()}: {first.reason(name)}{aside}")
    positives, negatives = first.positive_patients or 0, first.negative_patients or 0
    counts = f"{positives} positive and {negatives} negative patients{aside}"
    if positives < rules.min_positive_patients or negatives < rules.min_negative_patients:
        needed = f"{rules.min_positive_patients} and {rules.min_negative_patients}"
        return _ruling(rule, "insufficient", f"{counts}; the plan asks for {needed}")
    if answer.set_aside > rules.max_set_aside_share * ((first.cases or 0) + answer.set_aside):
        return _ruling(rule, "insufficient", f"{counts}, over {rules.max_set_aside_share:.0%}")
    return _ruling(rule, "pass", counts)


def _judge(
    rules: GateRules, name: MetricName, rivals: Sequence[str], sites: Mapping[str, Comparison]
) -> Iterator[Ruling]:
    floor = rules.auc_floor if name == "auc" else rules.froc_floor
    margin = rules.auc_margin if name == "auc" else rules.froc_margin
    label = name.upper()
    # By patients: weighting by inverse variance would hand all weight to a perfect score.
    patients = [comparison.figures[0].patients for comparison in sites.values()]
    shares = [count / sum(patients) for count in patients]

    pooled = fmean([_metric(c, 0, name).value for c in sites.values()], shares)
    answer: Answer = "pass" if pooled >= floor else "fail"
    yield _ruling(f"{label} floor", answer, f"pooled {pooled:.3f}; the floor is {floor:g}")

    for index, rival in enumerate(rivals, start=1):
        leads = [_lead(comparison, index, name, margin) for comparison in sites.values()]
        lead = _Lead(
            fmean([each.value for each in leads], shares),
            sum(share**2 * each.variance for share, each in zip(shares, leads, strict=True)),
        )
        low, high = lead.bounds(rules.confidence)
        answer = "pass" if low > -margin else "fail" if high < 0 else "insufficient"
        detail = f"lead {lead.value:+.3f}, at least {low:+.3f}; it must be above {-margin:+g}"
        yield _ruling(f"{label} against {rival}", answer, detail)

    for site, comparison in sites.items():
        own, lead = _metric(comparison, 0, name), _lead(comparison, 1, name, margin)
        detail, answer = f"{own}, lead {lead.value:+.3f}", "pass"
        if lead.bounds(rules.confidence)[1] < -margin:
            detail, answer = f"{detail}: shown to be worse by over {margin:g}", "fail"
        elif own.high < floor:
            detail, answer = f"{detail}: shown to be under the floor of {floor:g}", "fail"
        yield _ruling(f"{label} at {site}", answer, detail)


def _metric(comparison: Comparison, model: int, name: MetricName) -> Metric:
    metric = comparison.figures[model].metric(name)
    assert metric is not None, "the evidence rule comes first"
    return metric


def _lead(comparison: Comparison, rival: int, name: MetricName, margin: float) -> _Lead:
    """With a floor under the variance, because a small site may hold no patient who differs.

    A candidate that is worse by the margin might get just that share of patients wrong. The floor
    is the binomial variance of that share, so two perfect scores on few patients prove little.
    """
    first = comparison.figures[0]
    positives = first.positive_patients if name == "auc" else first.lesion_patients
    patients = max(1, min(positives or 0, first.negative_patients or 0))
    return _Lead(
        _metric(comparison, 0, name).value - _metric(comparison, rival, name).value,
        max(comparison.paired_variances[rival - 1][name], margin * (1 - margin) / patients),
    )
