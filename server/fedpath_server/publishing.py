"""Bringing MLflow into line with the hub's own record of a model: its report, tags and alias."""

from contextlib import chdir
from pathlib import Path

from fedpath.bundle import ModelCard
from fedpath_server.hub.federation import online_keys
from fedpath_server.hub.state import Hub
from fedpath_server.registry import Registry
from fedpath_server.report.page import Report, write_report
from fedpath_server.rounds.ledger import Ledger
from fedpath_server.tracking import Tracker, open_tracker


def mirror(hub: Hub, tracker: Tracker, card: ModelCard) -> str:
    """Returns the id of the version's MLflow run."""
    registry = Registry(hub)
    if history := registry.history(card.name):
        tracker.set_champion(card.name, registry.champion(card.name))
    return tracker.describe(card, history)


def mirror_release(hub: Hub, card: ModelCard) -> None:
    """Through the store itself, if the hub's own MLflow is not running."""
    is_served = hub.settings.tracking_uri or online_keys(hub) is not None
    with (
        chdir(hub.folder),
        open_tracker(
            hub.settings.mlflow_uri if is_served else hub.settings.mlflow_store
        ) as tracker,
    ):
        mirror(hub, tracker, card)
        report = write_report(hub, card)
        if is_served:
            log_report(hub, tracker, card, report)


def log_report(hub: Hub, tracker: Tracker, card: ModelCard, report: Report) -> None:
    run_id = mirror(hub, tracker, card)
    if card.gate:
        run = Ledger(hub).run(card.lineage.run)
        tracker.log_verdict(run, card.gate, Registry(hub).folder(card.name, card.version))
    plots = {f"plots/{name}.svg": svg for name, svg in report.plots.items()}
    tracker.log_texts(run_id, {"report.html": report.html, **plots})


def publish(hub: Hub, tracker: Tracker, card: ModelCard) -> Path:
    """Returns the hub's copy of the report."""
    report = write_report(hub, card)
    log_report(hub, tracker, card, report)
    return report.path
