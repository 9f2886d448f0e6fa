"""What `server status` reports: the hub, its sites, the latest run and the models."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import Literal

from pydantic import AwareDatetime

from fedpath.codes import Stage
from fedpath.messages.calls import Progress
from fedpath.messages.enrolment import Role
from fedpath.records import Record
from fedpath.terminal import print_table
from fedpath.verdict import Answer
from fedpath_server.contributions import trained_by
from fedpath_server.hub.federation import online_keys
from fedpath_server.hub.roster import Member, Roster
from fedpath_server.hub.state import Hub
from fedpath_server.hub.transfers import Transfers
from fedpath_server.registry import Promotion, Registry
from fedpath_server.rounds.ledger import Halt, Ledger, Round, Run
from fedpath_server.rounds.schedule import is_over


class SiteStatus(Record):
    role: Role
    state: Literal["invited", "offline", "online"]
    stage: Stage | None
    percent: int | None


class FormerSite(Record):
    state: Literal["revoked", "withdrew"]
    left_at: AwareDatetime | None
    trained: list[str]


class RunStatus(Record):
    number: int
    name: str
    trial: str | None
    state: Literal["running", "stopped", "finished"]
    planned_rounds: int
    rounds: list[Round]
    minutes_left: float | None
    absences: dict[str, list[int]]
    halts: list[Halt]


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
    former_sites: dict[str, FormerSite]
    run: RunStatus | None
    models: list[VersionStatus]


def read_status(hub: Hub) -> Status:
    online, registry, run = online_keys(hub), Registry(hub), Ledger(hub).latest()
    return Status(
        running=online is not None,
        address=hub.settings.address,
        sites={
            name: _site_status(member, online or set(), Transfers(hub).progress(name))
            for name, member in Roster(hub).members().items()
        },
        former_sites={
            name: FormerSite(
                state="withdrew" if member.withdrew else "revoked",
                left_at=member.left_at,
                trained=trained_by(hub, name),
            )
            for name, member in Roster(hub).former_members().items()
        },
        run=_run_status(run, Ledger(hub).is_training(run)) if run else None,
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


def _site_status(member: Member, online: set[str], progress: Progress | None) -> SiteStatus:
    is_online = member.public_key in online or progress
    return SiteStatus(
        role=member.role,
        state="online" if is_online else "offline" if member.public_key else "invited",
        stage=progress.stage if progress else None,
        percent=progress.percent if progress else None,
    )


def _run_status(run: Run, is_training: bool) -> RunStatus:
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
        if is_training
        else "stopped",
        planned_rounds=planned,
        rounds=done,
        minutes_left=left,
        absences=run.absences,
        halts=run.halts,
    )


def absences_in_words(absences: Mapping[str, Sequence[int]]) -> Iterator[str]:
    for site, rounds in absences.items():
        runs = (list(run) for _, run in groupby(enumerate(rounds), lambda at: at[1] - at[0]))
        spans = (f"{r[0][1]} to {r[-1][1]}" if len(r) > 1 else str(r[0][1]) for r in runs)
        yield f"Site {site} was absent or rejected in these rounds: {', '.join(spans)}."


def print_status(status: Status) -> None:
    print(f"Hub at {status.address}: {'running' if status.running else 'not running'}\n")
    if status.sites:
        rows = [
            (name, s.role, s.state, s.stage or "", "" if s.percent is None else f"{s.percent}%")
            for name, s in status.sites.items()
        ]
        print_table(("site", "role", "state", "doing", ""), rows)
    else:
        print("No sites yet. Add one with `server invite`.")
    for name, site in status.former_sites.items():
        how = "withdrew" if site.state == "withdrew" else "was revoked"
        when = f" on {site.left_at:%Y-%m-%d}" if site.left_at else ""
        print(f"{name} {how}{when}. It trained: {', '.join(site.trained) or 'no model'}.")
    if run := status.run:
        left = f", about {run.minutes_left:.1f} min of training left" if run.minutes_left else ""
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
        for line in absences_in_words(run.absences):
            print(line)
        for halt in run.halts[-5:]:
            why = "; ".join(f"{site}: {reason}" for site, reason in halt.absent.items())
            print(f"Round {halt.round} halted at {halt.at.astimezone():%Y-%m-%d %H:%M}. {why}.")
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
