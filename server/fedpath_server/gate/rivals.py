"""The models that a candidate must match."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from fedpath.bundle import Model, ModelCard
from fedpath.metrics.figures import Figures
from fedpath.plan.recipe import MetricName
from fedpath_server.registry import Registry


@dataclass(frozen=True)
class Rival:
    title: str
    version: int | None
    model: Model


def registered_rivals(registry: Registry, name: str) -> list[Rival]:
    """The incumbent, and the best before it, so that small losses cannot add up."""
    if (current := registry.incumbent(name)) is None:
        return []
    merits = _held_out_merits(registry.champions(name))
    best = max(reversed(merits), key=merits.__getitem__, default=current.version)
    cards = [current] if best == current.version else [current, registry.find(name, best)]
    return [
        Rival(
            f"{_role(card, current)} (version {card.version})", card.version, registry.model(card)
        )
        for card in cards
    ]


def _role(card: ModelCard, incumbent: ModelCard) -> str:
    if card.is_imported:
        return "the imported model"
    return "the champion" if card == incumbent else "the best past champion"


def _held_out_merits(champions: Sequence[ModelCard]) -> dict[int, float]:
    """By version, oldest first. An imported model's is in the verdict of the first champion."""
    merits: dict[int, float] = {}
    for champion in champions:
        if verdict := champion.gate:
            names, sites = champion.spec.recipe.metrics, verdict.sites.values()
            if verdict.incumbent_version and not merits:
                merits[verdict.incumbent_version] = _mean([s.incumbent for s in sites], names)
            merits[champion.version] = _mean([site.candidate for site in sites], names)
    return merits


def _mean(sites: Sequence[Figures], names: Sequence[MetricName]) -> float:
    return fmean(m.value for site in sites for name in names if (m := site.metric(name)))
