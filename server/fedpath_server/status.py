"""What `server status` reports: the hub, its sites, the latest run and the models."""

from statistics import fmean
from typing import Literal

from fedpath.messages.enrolment import Role
from fedpath.records import Record
from fedpath.terminal import print_table
from fedpath.verdict import Answer
from fedpath_server.hub.federation import is_steered, online_keys
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import Hub
from fedpath_server.registry import Promotion, Registry
from fedpath_server.rounds.ledger import Ledger, Round, Run
from fedpath_server.rounds.schedule import is_over


class SiteStatus(Record):
    role: Role
    state: Literal["invited", "offline", "online"]


class RunStatus(Record):
    number: int
    name: str
    trial: str | None
    state: Literal["running", "stopped", "finished"]
    planned_rounds: int
    rounds: list[Round]
    minutes_left: float | None


class VersionStatus(Record):
    name: str
    version: int
    gate: Answer | None
    champion: bool
    imported: bool
    history: list[Promotion]


class Status(Record):
    running: bool
    address: str
    sites: dict[str, SiteStatus]
    run: RunStatus | None
    models: list[VersionStatus]


def read_status(hub: Hub) -> Status:
    online, registry, run = online_keys(hub), Registry(hub), Ledger(hub).latest()
    return Status(
        running=online is not None,
        address=hub.settings.address,
        sites={
            name: SiteStatus(
                role=member.role,
                state=("online" if member.public_key in (online or ()) else "offline")
                if member.public_key
                else "invited",
            )
            for name, member in Roster(hub).members().items()
        },
        run=_run_status(run, is_steered(hub)) if run else None,
        models=[
            VersionStatus(
                name=card.name,
                version=card.version,
                gate=card.gate.verdict if card.gate else None,
                champion=card == registry.champion(card.name),
                imported=card == registry.imported(card.name),
                history=[e for e in registry.history(card.name) if e.version == card.version],
            )
            for card in registry.cards()
        ],
    )


def _run_status(run: Run, steered: bool) -> RunStatus:
    done, planned = run.finished_rounds, run.plan.training.rounds
    over = is_over(run.plan.training, done)
    to_come = 0 if over else planned - len(done)
    left = to_come * fmean(entry.seconds for entry in done) / 60 if done else None
    return RunStatus(
        number=run.number,
        name=run.plan.name,
        trial=run.trial.label if run.trial else None,
        state="finished"
        if run.version or (over and run.trial)
        else "running"
        if steered
        else "stopped",
        planned_rounds=planned,
        rounds=done,
        minutes_left=left,
    )


def print_status(status: Status) -> None:
    print(f"Hub at {status.address}: {'running' if status.running else 'not running'}\n")
    if status.sites:
        rows = [(name, site.role, site.state) for name, site in status.sites.items()]
        print_table(("site", "role", "state"), rows)
    else:
        print("No sites yet. Add one with `server invite`.")
    if run := status.run:
        left = f", about {run.minutes_left:.1f} min left" if run.minutes_left else ""
        done = f"{len(run.rounds)} of {run.planned_rounds} rounds done"
        title = f"{run.name}, {run.trial}" if run.trial else run.name
        print(f"\nRun {run.number} ({title}): {run.state}, {done}{left}")
        lines = [
            (entry.number, site, entry.summary(site))
            for entry in run.rounds[-5:]
            for site in entry.sites
        ]
        if lines:
            print_table(("round", "site", "training loss and validation"), lines)
    if status.models:
        print()
        print_table(
            ("model", "version", "gate", "", ""),
            [
                (
                    m.name,
                    m.version,
                    m.gate or "-",
                    "champion" * m.champion + "imported" * m.imported,
                    m.history[-1] if m.history else "",
                )
                for m in status.models
            ],
        )
