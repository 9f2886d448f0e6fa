"""`server check`: asking each site whether it can run a plan, before any training."""

from collections.abc import Sequence

from fedpath.errors import MessageError, PlanError
from fedpath.messages.enrolment import Role
from fedpath.messages.replies import ADVICE, Readiness, Result
from fedpath.messages.tasks import Survey
from fedpath.plan.schema import Plan
from fedpath.records import Record
from fedpath.terminal import print_table
from fedpath_server.hub.federation import Federation
from fedpath_server.hub.roster import Roster
from fedpath_server.rounds.base_model import design
from fedpath_server.rounds.participants import check_sites


class SiteReadiness(Record):
    role: Role
    obstacle: str | None
    report: Readiness | None


class PlanReadiness(Record):
    ready: bool
    obstacles: list[str]
    sites: dict[str, SiteReadiness]


def check_plan(
    plan: Plan, roster: Roster, online: set[str], federation: Federation
) -> PlanReadiness:
    spec, _ = design(plan)  # a typo is not the sites' fault
    members = roster.members()
    reports: dict[str, Readiness] = {}

    def accept(site: str, report: Result, _: Sequence[bytes]) -> None:
        if not isinstance(report, Readiness):
            raise MessageError("its reply is not an answer to the check")
        reports[site] = report

    survey = Survey(
        architecture=spec.architecture,
        arguments=spec.arguments,
        recipe=plan.recipe.replace(tissue_model=None),
        slide_labels=plan.training.slide_labels,
    )
    absent = {
        name: "its `client start` is not connected" if member.public_key else "it has not enrolled"
        for name, member in members.items()
        if member.public_key not in online
    }
    asked = [name for name in members if name not in absent]
    absent |= federation.ask(asked, survey, [], accept, plan.participation.deadline_minutes)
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
        check_sites(plan, roster.members("train"))
    except PlanError as error:
        obstacles.append(str(error))
    if not roster.members("holdout"):
        obstacles.append("The gate needs a site with the role holdout. Invite one.")
    return PlanReadiness(ready=not obstacles, obstacles=obstacles, sites=sites)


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
    verdict = "Every site can run the plan." if readiness.ready else "The plan cannot run yet."
    print("", *notes, *readiness.obstacles, verdict, sep="\n")
