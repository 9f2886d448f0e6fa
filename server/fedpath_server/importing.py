"""`server import`: an existing model as the one that the first candidate must match."""

import re
from collections.abc import Sequence
from pathlib import Path

from fedpath.bundle import (
    MAX_WEIGHTS_MB,
    Lineage,
    Model,
    ModelCard,
    read_bundle,
    sha256,
)
from fedpath.errors import BundleError, PlanError, StateError
from fedpath.files import read_bytes
from fedpath.models.building import load_network, parse_weights
from fedpath.plan.schema import Plan
from fedpath.records import validated
from fedpath.terminal import log
from fedpath_server.hub.roster import Roster, same_site
from fedpath_server.hub.state import Hub
from fedpath_server.registry import Registry
from fedpath_server.rounds.base_model import base_model
from fedpath_server.rounds.origin import origin_of
from fedpath_server.tracking import Tracker


def import_model(
    hub: Hub,
    tracker: Tracker,
    source: Path,
    plan: Plan | None,
    name: str | None,
    trained_at: Sequence[str],
) -> ModelCard:
    """Importing the same model again changes nothing."""
    registry = Registry(hub)
    if source.is_dir():
        card, model = _from_bundle(source)
    else:
        card, model = _from_weights(source, plan, name, registry)
    typed = filter(None, (site.strip() for site in re.split("[,;]", ",".join(trained_at))))
    members = Roster(hub).members()
    named = (next((m for m in members if same_site(m, site)), site) for site in typed)
    sites = sorted({*card.lineage.training_sites, *named})
    if not sites:
        raise StateError(
            "Name the sites whose cases trained this model with --trained-at, so that none of "
            "them is held out for it. A source outside the federation can have any name."
        )
    fields = dict(card) | {
        "name": name or (plan.name if plan else card.name),
        "lineage": card.lineage.replace(run=0, round=0, training_sites=sites),
        "gate": None,
        "scope": None,
    }
    card = validated(ModelCard, fields, "--name", StateError)
    if champion := registry.champion(card.name):
        raise StateError(
            f"{card.name} has a champion, version {champion.version}, which only the gate can "
            "replace. Import this model under another --name."
        )
    earlier = registry.imported(card.name)
    if earlier and (earlier.spec, earlier.lineage) == (card.spec, card.lineage):
        return earlier
    _note_sites(sites, Roster(hub))

    _, run_id = tracker.begin(card.name, f"{card.name} import", card.lineage)
    with tracker.running(run_id):
        tags = {"imported": "true", "weights_sha256": card.spec.weights_sha256}
        card = card.replace(version=tracker.add_version(card.name, run_id, tags))
        tracker.log_bundle(run_id, registry.add(card, model))
    return card


def _from_bundle(folder: Path) -> tuple[ModelCard, Model]:
    card, model = read_bundle(folder)
    load_network(model.spec, parse_weights(model.weights)[0])
    origin = card.lineage.replace(base=card.title, base_sha256=model.spec.weights_sha256)
    return card.replace(lineage=origin), model


def _from_weights(
    file: Path, plan: Plan | None, name: str | None, registry: Registry
) -> tuple[ModelCard, Model]:
    digest = sha256(read_bytes(file, BundleError, MAX_WEIGHTS_MB))
    if plan is None:
        raise PlanError(
            f"{file} holds only weights. Add --plan, with the architecture, recipe and "
            "normalisation that they were trained with."
        )
    fields = dict(plan) | {
        "name": name or plan.name,
        "model": plan.model.replace(base=str(file.resolve())),
    }
    plan = validated(Plan, fields, "--name", StateError)
    model = base_model(plan, registry, whole=True)
    lineage = Lineage(
        run=0,
        round=0,
        plan_sha256=plan.digest(),
        base=file.name,
        base_sha256=digest,
        training_sites=origin_of(plan, registry).training_sites,
    )
    card = ModelCard(
        name=plan.name, version=0, spec=model.spec, evaluation=plan.evaluation, lineage=lineage
    )
    return card, model


def _note_sites(sites: Sequence[str], roster: Roster) -> None:
    for site in sites:
        role = next((m.role for n, m in roster.members().items() if same_site(n, site)), None)
        if role is None:
            log.info("%s is not a site of this hub. If it should be, check the spelling.", site)
        elif role == "holdout":
            log.warning("%s is held out, and cannot judge a model retrained from this one.", site)
