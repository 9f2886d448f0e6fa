"""What a site's cases went into."""

from fedpath_server.hub.roster import among
from fedpath_server.hub.state import Hub
from fedpath_server.registry import Registry
from fedpath_server.rounds.ledger import Ledger


def trained_by(hub: Hub, site: str) -> list[str]:
    """Versions, their descendants too, and the runs that gave none."""
    cards = [c for c in Registry(hub).cards() if among([site], c.lineage.training_sites)]
    runs = [
        run
        for run in Ledger(hub).runs()
        if run.version is None and any(site in entry.updates for entry in run.rounds)
    ]
    unregistered = [f"{run.plan.name} run {run.number} (not registered)" for run in runs]
    return [*(card.title for card in cards), *unregistered]
