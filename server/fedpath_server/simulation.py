"""A whole federation on one machine: the same hub, and a real client process for each site."""

import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import tomli_w

from fedpath.bundle import ModelCard, write_bundle
from fedpath.errors import ManifestError, StateError
from fedpath.files import exclusive, write_atomic
from fedpath.messages.enrolment import Role
from fedpath.plan.schema import Plan
from fedpath.records import Stored
from fedpath.terminal import log
from fedpath.verdict import Verdict
from fedpath_server.hub.federation import disconnected, online_keys, open_federation
from fedpath_server.hub.roster import Roster
from fedpath_server.hub.state import LOOPBACK, Hub, free_ports
from fedpath_server.processes import Children
from fedpath_server.registry import Registry
from fedpath_server.rounds.ledger import Ledger

CLIENT = ("-m", "fedpath_client")
_RESULTS = ("hub", "model", "report.html", "result.json")


class Layout(Stored):
    """Each site's role and manifest. A simulation resumes only with the same ones."""

    sites: dict[str, tuple[Role, Path]]
    pooled_site: str | None = None
    """One more training site, which has all the others' cases."""

    def with_pooled_site(self) -> "Layout":
        name = "pooled"
        while name in self.sites:
            name += "-"
        return self.replace(pooled_site=name)

    @property
    def members(self) -> dict[str, tuple[Role, Path]]:
        pooled = {self.pooled_site: next(iter(self.sites.values()))} if self.pooled_site else {}
        return self.sites | pooled


@dataclass(frozen=True)
class LocalFederation:
    out: Path
    hub: Hub
    children: Children

    def site_folder(self, name: str) -> Path:
        return self.out / "sites" / name


def layout_of(train: Sequence[Path], holdout: Sequence[Path]) -> Layout:
    sites: dict[str, tuple[Role, Path]] = {}
    groups: dict[Role, Sequence[Path]] = {"train": train, "holdout": holdout}
    for role, folders in groups.items():
        for folder in folders:
            name = re.sub(r"^\W|[^\w .-]", "_", Path(os.path.normpath(folder.absolute())).name)[:64]
            manifest = folder.resolve() / "manifest.csv"
            if not manifest.is_file():
                raise ManifestError(f"{folder} has no manifest.csv. Give each site's own folder.")
            if name in sites or manifest in [other for _, other in sites.values()]:
                raise ManifestError(
                    f"Site {name} is given twice. Each needs its own folder, with its own name."
                )
            sites[name] = role, manifest
    return Layout(sites=sites)


@contextmanager
def local_federation(out: Path, layout: Layout) -> Iterator[LocalFederation]:
    out = out.resolve()
    record = out / "simulation.json"
    if record.exists() and Layout.load(record) != layout:
        raise StateError(f"{out} holds a simulation of other sites. Choose another --out.")
    if not record.exists() and any((out / n).exists() for n in _RESULTS):
        raise StateError(f"{out} has files that a simulation would replace. Choose another --out.")
    layout.save(record)
    with (
        exclusive(out / "simulation.lock", f"A simulation already runs in {out}."),
        Children(out / "logs") as children,
    ):
        if not Hub.exists(out / "hub"):
            gateway_port, mlflow_port = free_ports(2)
            Hub.create(out / "hub", f"{LOOPBACK}:{gateway_port}", mlflow_port, None)
        local = LocalFederation(out, Hub.open(out / "hub"), children)
        log.info("Starting a hub and %d sites. Their logs: %s", len(layout.members), out / "logs")
        children.start("hub", ["-m", "fedpath_server", "start", "--dir", local.hub.folder])
        children.wait_until(lambda: online_keys(local.hub) is not None)
        _start_sites(local, layout)
        yield local


def _start_sites(local: LocalFederation, layout: Layout) -> None:
    roster = Roster(local.hub)
    sites = layout.members
    new = [name for name in sites if not (local.site_folder(name) / "site.toml").exists()]
    for name in new:
        role, manifest = sites[name]
        invitation = local.out / "invitations" / f"{name}.json"
        if not invitation.exists():
            roster.invite(name, role).save(invitation, private=True)
        options = ["--invite", invitation, "--manifest", manifest]
        local.children.start(f"site-{name}", [*CLIENT, "init", local.site_folder(name), *options])
    for name in new:
        local.children.finish(f"site-{name}")
    if layout.pooled_site:
        _pool(local.site_folder(layout.pooled_site) / "site.toml", layout.sites)

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    roles = [role for role, _ in layout.sites.values()]
    for name, (role, _) in sites.items():
        # The sites of one role work at the same time, and threads that share a core stall.
        sharing = 1 if name == layout.pooled_site else roles.count(role)
        threads = str(max(1, (cores or 1) // sharing))
        limits = {"OMP_NUM_THREADS": threads, "OPENCV_FOR_THREADS_NUM": threads}
        command = [*CLIENT, "start", "--dir", local.site_folder(name)]
        local.children.start(f"site-{name}", command, limits)


def _pool(settings_file: Path, sites: Iterable[str]) -> None:
    settings = tomllib.loads(settings_file.read_text("utf-8"))
    settings["pool"] = [f"../{name}" for name in sites]
    write_atomic(settings_file, tomli_w.dumps(settings).encode())


def train_and_promote(
    local: LocalFederation, plan: Plan, *, leave_one_out: bool = False, matrix: bool = False
) -> tuple[ModelCard, Verdict]:
    """Runs the plan, promotes on a pass, and writes `model/`, `report.html` and `result.json`."""
    from fedpath_server.candidates import train_candidate
    from fedpath_server.gate.judging import Gate
    from fedpath_server.matrix.scoring import score_models, with_incumbent
    from fedpath_server.matrix.table import Matrices
    from fedpath_server.publishing import publish
    from fedpath_server.tracking import open_tracker

    hub, registry = local.hub, Registry(local.hub)
    with (
        open_federation(hub, local.children.check) as federation,
        open_tracker(hub.settings.mlflow_uri) as tracker,
    ):
        card, _ = train_candidate(hub, federation, tracker, plan, leave_one_out=leave_one_out)
        card, verdict = Gate(hub, federation).promote(card)
        if matrix:
            local.children.wait_until(lambda: not disconnected(hub))
            cards = with_incumbent(registry, card)
            Matrices(hub).add(score_models(hub, federation, cards, card.evaluation))
        write_atomic(local.out / "report.html", publish(hub, tracker, card).read_bytes())
    write_bundle(local.out / "model", card, registry.model(card))
    result = simulation_result(hub, card, verdict)
    write_atomic(local.out / "result.json", json.dumps(result, indent=1).encode())
    return card, verdict


def simulation_result(hub: Hub, card: ModelCard, verdict: Verdict) -> dict[str, object]:
    """Training sites show the best round's validation, and have no incumbent."""
    result = verdict.model_dump(mode="json")
    validation = Ledger(hub).run(card.lineage.run).best_round.figures
    figures = result["sites"] | {
        site: {"candidate": own.model_dump(mode="json")} for site, own in validation.items()
    }
    result["sites"] = {
        site: {"role": member.role, "candidate": None, "incumbent": None, **figures.get(site, {})}
        for site, member in Roster(hub).members().items()
    }
    stated = card.model_dump(mode="json", include={"name", "version", "scope"})
    return {**stated, "round": card.lineage.round, **result}
