"""Which weights a plan's `model.base` stands for today, and who trained them."""

from dataclasses import dataclass
from pathlib import Path

from fedpath.bundle import CARD_FILE, MAX_WEIGHTS_MB, read_card, sha256
from fedpath.errors import PlanError
from fedpath.files import read_bytes
from fedpath.plan.schema import Plan
from fedpath_server.registry import Registry


@dataclass(frozen=True)
class Origin:
    sha256: str | None = None
    """None for published or random weights, which the plan alone fixes."""
    training_sites: tuple[str, ...] = ()


def origin_of(plan: Plan, registry: Registry) -> Origin:
    base = plan.model.base
    if base in ("pretrained", "random"):
        return Origin()
    if base == "champion":
        card = registry.require_incumbent(plan.name)
        return Origin(card.spec.weights_sha256, card.lineage.training_sites)
    file = Path(base)
    digest = sha256(read_bytes(file, PlanError, MAX_WEIGHTS_MB))
    beside = [read_card(file.parent)] if file.with_name(CARD_FILE).exists() else []
    sites = {
        site
        for card in (*registry.cards(), *beside)
        if digest == card.spec.weights_sha256
        or (card.is_imported and digest == card.lineage.base_sha256)
        for site in card.lineage.training_sites
    }
    return Origin(digest, tuple(sorted(sites)))
