"""`server check`: asking each site whether it can run a plan, before any training."""

from collections.abc import Iterator, Sequence

from fedpath.errors import MessageError, PlanError, StateError
from fedpath.messages.enrolment import Role
from fedpath.messages.replies import ADVICE, Readiness, Result
from fedpath.messages.tasks import Survey
from fedpath.plan.schema import Plan
from fedpath.plan.subgroups import titles
from fedpath.records import Record
from fedpath.terminal import print_table
from fedpath_server.hub.federation import Federation, disconnected
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import Hub
from fedpath_server.registry import Registry
from fedpath_server.rounds.base_model import design
from fedpath_server.rounds.origin import origin_of
from fedpath_server.rounds.participants import check_sites


class SiteReadiness(Record):
    role: Role
    obstacle: str | None
    report: Readiness | None


class PlanReadiness(Record):
    ready: bool
    plan_hash: str
    obstacles: list[str]
    sites: dict[str, SiteReadiness]


def check_plan(plan: Plan, hub: Hub, federation: Federation) -> PlanReadiness:
    spec, _ = design(plan)  # a typo is not the sites' fault
    roster = Roster(hub)
    members = roster.members()
    reports: dict[str, Readiness] = {}

    def accept(site: str, report: Result, _: Sequence[bytes]) -> None:
        if not isinstance(report, Readiness):
            raise MessageError("its reply is not an answer to the check")
        reports[site] = report

    survey = Survey(
        architecture=spec.architecture,
        arguments=spec.arguments,
        recipe=plan.recipe.naming_tissue_model(None),
        slide_labels=plan.training.slide_labels,
        subgroups=plan.evaluation.subgroups,
    )
    absent = disconnected(hub)
    asked = [name for name in members if name not in absent]
    absent |= federation.ask(asked, plan, survey, [], accept)
    sites = {
        name: SiteReadiness(
            role=member.role,
            obstacle=absent.get(name) or _obstacle(plan, reports[name]),
            report=reports.get(name),
        )
        for name, member in members.items()
    }
    obstacles = [f"Site {name}: {site.obstacle}." for name, site in sites.items() if site.obstacle]
    try:
        trained_at = origin_of(plan, Registry(hub)).training_sites
        check_sites(plan, roster.members("train"), trained_at)
    except (PlanError, StateError) as error:
        obstacles.append(str(error))
    if not roster.members("holdout"):
        obstacles.append("The gate needs a site with the role holdout. Invite one.")
    if not absent:
        obstacles += _for_the_gate(plan, list(reports.values()))
    return PlanReadiness(ready=not obstacles, plan_hash=plan.hash, obstacles=obstacles, sites=sites)


def _for_the_gate(plan: Plan, reports: Sequence[Readiness]) -> Iterator[str]:
    """What would make its verdict insufficient, however well the model had trained."""
    rules = plan.gate
    limited = any(rules.max_drop(name) < 1 for name in rules.metrics(plan.recipe))
    if limited and not plan.cohort.folds and not any(r.validates for r in reports):
        yield (
            "No training site shows enough validation patients to fix the threshold, or to measure "
            "the drop to the held-out sites. Add some, or set the gate's limits on the drop to 1."
        )
    for title in titles(plan.evaluation.subgroups) if rules.require_subgroups else ():
        reasons = [report.subgroups[title] for report in reports if title in report.subgroups]
        if reasons and all(reasons):
            why = "; ".join(sorted(set(map(str, reasons))))
            yield (
                f"No held-out site could report on {title} ({why}). "
                "Check the column and word against their manifests, add patients, or "
                "set gate.require_subgroups = false."
            )


def _obstacle(plan: Plan, report: Readiness) -> str | None:
    if report.obstacle:
        return f"{ADVICE[report.obstacle]} [{report.obstacle}]"
    rules, test = plan.gate, report.splits.get("test")
    if test and (
        test.positive_patients < rules.min_positive_patients
        or test.negative_patients < rules.min_negative_patients
    ):
        return (
            f"the gate will need {rules.min_positive_patients} positive and "
            f"{rules.min_negative_patients} negative patients there"
        )
    return None


def print_readiness(readiness: PlanReadiness) -> None:
    rows: list[Sequence[object]] = []
    notes = []
    for name, site in readiness.sites.items():
        lead = (name, site.role, "no" if site.obstacle else "yes")
        if (report := site.report) is None:
            rows.append((*lead, *"-----"))
            continue
        for split, counts in report.splits.items():
            figures = counts.model_dump().values() if counts else ("suppressed", "-", "-")
            rows.append((*lead, "GPU" if report.gpu else "CPU", split, *figures))
        if not all(report.splits.values()):
            notes.append(
                f"Site {name} suppresses counts that rest on, or have changed by, too few patients."
            )
        if report.problems:
            codes = ", ".join(f"{count} {code}" for code, count in report.problems.items())
            notes.append(f"Site {name} has problems, which `client check` shows there: {codes}.")
    header = ("site", "role", "ready", "runs on", "split", "cases", "positive patients", "negative")
    print_table(header, rows)
    verdict = "Every site can run the plan" + ("." if readiness.ready else ", but see above.")
    if any(site.obstacle for site in readiness.sites.values()):
        verdict = "The plan cannot run yet."
    print(
        "", *notes, *readiness.obstacles, f"{verdict} Its hash is {readiness.plan_hash}.", sep="\n"
    )
