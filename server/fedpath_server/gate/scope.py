"""What a pass shows a model to work in."""

from collections.abc import Sequence

from fedpath.plan.recipe import MetricName
from fedpath.verdict import GroupKind, Scope, Verdict
from fedpath_server.gate.contrasts import reaches_floors


def scope_of(
    verdict: Verdict, metrics: Sequence[MetricName], named: Sequence[str], left: Sequence[str]
) -> Scope | None:
    """`named` are the plan's subgroups, and `left` the held-out sites that are gone."""
    if verdict.verdict != "pass":
        return None
    rules = verdict.rules
    sound = {
        (found.kind, found.group, found.metric)
        for found in verdict.contrasts
        if reaches_floors(rules, found)
        and found.positive_patients >= rules.min_positive_patients
        and found.negative_patients >= rules.min_negative_patients
    }

    def shown(kind: GroupKind, groups: Sequence[str]) -> list[str]:
        return [group for group in groups if all((kind, group, name) in sound for name in metrics)]

    sites, subgroups = shown("site", list(verdict.sites)), shown("subgroup", named)
    return Scope(
        sites=sites,
        subgroups=subgroups,
        not_shown=[f"site {site}" for site in verdict.sites if site not in sites]
        + [f"site {site} (it left the federation)" for site in left]
        + [title for title in named if title not in subgroups],
        patients=sum(site.candidate.patients for site in verdict.sites.values()),
    )
