"""What a pass shows a model to work in."""

from collections.abc import Sequence

from fedpath.plan.recipe import MetricName
from fedpath.verdict import GroupKind, Scope, Verdict


def scope_of(verdict: Verdict, metrics: Sequence[MetricName]) -> Scope | None:
    if verdict.verdict != "pass":
        return None
    rules = verdict.rules
    sound = {
        (found.kind, found.group, found.metric)
        for found in verdict.contrasts
        if found.candidate.value >= rules.floor(found.metric)
        and found.positive_patients >= rules.min_positive_patients
        and found.negative_patients >= rules.min_negative_patients
    }

    def shown(kind: GroupKind, groups: Sequence[str]) -> list[str]:
        return [group for group in groups if all((kind, group, name) in sound for name in metrics)]

    named = list(next(iter(verdict.sites.values())).subgroups)
    sites, subgroups = shown("site", list(verdict.sites)), shown("subgroup", named)
    return Scope(
        sites=sites,
        subgroups=subgroups,
        not_shown=[f"site {site}" for site in verdict.sites if site not in sites]
        + [title for title in named if title not in subgroups],
        patients=sum(site.candidate.patients for site in verdict.sites.values()),
    )
