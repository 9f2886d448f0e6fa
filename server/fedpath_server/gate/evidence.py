"""The rule that comes first: every held-out site has answered, on enough readable patients."""

import math
from collections.abc import Mapping, Sequence

from fedpath.messages.replies import Assessment
from fedpath.metrics.figures import Undefined
from fedpath.plan.recipe import MetricName
from fedpath.plan.schema import GateRules
from fedpath.verdict import Ruling
from fedpath_server.gate.contrasts import is_paired

_CURES = {
    Undefined.FEW_PATIENTS: "; the site adds patients",
    Undefined.SMALL_CHANGE: "; the site adds or restores patients, up to its minimum in each class",
    Undefined.NOT_LOCALISED: "; the site adds outlines, or a new plan has require_froc = false",
    Undefined.NO_LESIONS: "; the site adds outlines, or a new plan has require_froc = false",
}


def evidence(
    rules: GateRules,
    metrics: Sequence[MetricName],
    answers: Mapping[str, Assessment],
    absent: Mapping[str, str],
) -> list[Ruling]:
    rulings = [_lacking(site, why) for site, why in absent.items()]
    rulings += [_at_site(rules, metrics, site, answer) for site, answer in answers.items()]
    nobody = Ruling(rule="evidence", answer="insufficient", detail="no held-out site is invited")
    return rulings or [nobody]


def _lacking(site: str, detail: str, more: int | None = None) -> Ruling:
    return Ruling(
        rule=f"evidence at {site}", answer="insufficient", detail=detail, more_patients=more
    )


def _at_site(
    rules: GateRules, metrics: Sequence[MetricName], site: str, answer: Assessment
) -> Ruling:
    own = answer.comparison.figures[0]
    aside = f"; cases set aside: {answer.set_aside}" if answer.set_aside else ""
    aside += f"; held back for privacy: {answer.held_back}" if answer.held_back else ""
    positives, negatives = own.positive_patients or 0, own.negative_patients or 0
    lack = [
        max(0, rules.min_positive_patients - positives),
        max(0, rules.min_negative_patients - negatives),
    ]
    for name in metrics:
        if not is_paired(answer.comparison, name):
            reason = own.reason(name)
            detail = f"{name.upper()}: {reason}{aside}{_CURES.get(reason, '') if reason else ''}"
            counts_hidden = reason == Undefined.FEW_PATIENTS and not own.patients
            return _lacking(site, detail, sum(lack) if counts_hidden else None)
    counts = f"{positives} positive and {negatives} negative patients{aside}"
    if any(lack):
        detail = f"{counts}; it needs {lack[0]} more positive and {lack[1]} more negative"
        return _lacking(site, detail, sum(lack))
    allowed = math.floor(rules.max_set_aside_share * ((own.cases or 0) + answer.set_aside) + 1e-9)
    if answer.set_aside > allowed:
        share, mend = rules.max_set_aside_share, answer.set_aside - allowed
        return _lacking(site, f"{counts}, over {share:.0%}; the site mends at least {mend}")
    return Ruling(rule=f"evidence at {site}", answer="pass", detail=counts)
