"""Putting a candidate before the held-out sites, and promoting it on a pass."""

from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import fmean

from fedpath.bundle import Model, ModelCard
from fedpath.errors import StateError
from fedpath.messages.tasks import Compare
from fedpath.metrics.figures import Figures
from fedpath.plan.recipe import MetricName
from fedpath.terminal import log
from fedpath.verdict import SiteEvidence, Verdict
from fedpath_server.gate.rules import apply_rules, overall
from fedpath_server.hub.assessments import gather_assessments
from fedpath_server.hub.federation import Federation
from fedpath_server.hub.roster import Roster, same_site
from fedpath_server.hub.state import Hub
from fedpath_server.registry import Registry
from fedpath_server.rounds.ledger import Ledger
from fedpath_server.tracking import Tracker


class Gate:
    def __init__(self, hub: Hub, federation: Federation, tracker: Tracker) -> None:
        self._federation, self._tracker = federation, tracker
        self._roster, self._ledger, self._registry = Roster(hub), Ledger(hub), Registry(hub)

    def judge(self, card: ModelCard) -> Verdict:
        """A champion keeps the verdict that promoted it."""
        if card.is_imported:
            raise StateError(
                f"{card.name} version {card.version} was imported, as the model that candidates "
                "must match. Train one with `server run PLAN`."
            )
        champions = self._registry.champions(card.name)
        if card.gate and card.version in [champion.version for champion in champions]:
            if card.version != champions[-1].version:
                raise StateError(
                    f"Version {card.version} was champion before version {champions[-1].version}, "
                    "and cannot be a candidate again."
                )
            return card.gate

        run = self._ledger.run(card.lineage.run)
        candidate = self._registry.model(card)
        incumbent = self._registry.incumbent(card.name)
        rivals = self._rivals(card.name) or {"the base model": self._ledger.checkpoint(run, 0)}
        sites = self._roster.members("holdout")
        tainted = {
            site: "it trained this model"
            for site in sites
            if any(same_site(site, other) for other in card.lineage.training_sites)
        }
        asked = [site for site in sites if site not in tainted]
        log.info("Comparing with %s at: %s.", " and ".join(rivals), ", ".join(asked) or "no site")
        answers, absent = gather_assessments(
            self._federation,
            asked,
            Compare(evaluation=run.plan.evaluation),
            [candidate, *rivals.values()],
            run.plan.participation.deadline_minutes,
        )
        metrics = [m for m in card.spec.recipe.metrics if m == "auc" or run.plan.gate.require_froc]
        rulings = apply_rules(run.plan.gate, metrics, list(rivals), answers, absent | tainted)
        verdict = Verdict(
            verdict=overall(rulings),
            weights_sha256=candidate.spec.weights_sha256,
            incumbent_version=incumbent.version if incumbent else None,
            incumbent_sha256=next(iter(rivals.values())).spec.weights_sha256,
            rulings=tuple(rulings),
            sites={
                site: SiteEvidence(
                    candidate=answer.comparison.figures[0], incumbent=answer.comparison.figures[1]
                )
                for site, answer in answers.items()
            },
            decided_at=datetime.now(UTC),
        )
        self._registry.update(card.replace(gate=verdict))
        self._tracker.log_verdict(run, verdict, self._registry.folder(card.name, card.version))
        return verdict

    def promote(self, card: ModelCard) -> Verdict:
        """Judges afresh, so no stale verdict can promote; sites repeat stored answers at once."""
        verdict = self.judge(card)
        if verdict.verdict == "pass":
            champion = self._registry.champion(card.name)
            if champion is None or champion.version != card.version:
                self._registry.promote(card)
            self._tracker.set_champion(card)
        return verdict

    def _rivals(self, name: str) -> dict[str, Model]:
        """The incumbent, and the best before it, so that small losses cannot add up."""
        if (current := self._registry.incumbent(name)) is None:
            return {}
        merits = _held_out_merits(self._registry.champions(name))
        best = self._registry.find(
            name, max(reversed(merits), key=merits.__getitem__, default=current.version)
        )
        return {
            f"{_title(card, current)} (version {card.version})": self._registry.model(card)
            for card in (current, best)
        }


def _title(card: ModelCard, incumbent: ModelCard) -> str:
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
