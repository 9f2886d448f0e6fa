"""Putting a candidate before the held-out sites, and promoting it on a pass."""

from datetime import UTC, datetime
from statistics import fmean

from fedpath.bundle import Model, ModelCard
from fedpath.errors import StateError
from fedpath.messages.tasks import Compare
from fedpath.terminal import log
from fedpath.verdict import SiteEvidence, Verdict
from fedpath_server.gate.rules import apply_rules, overall
from fedpath_server.hub.assessments import gather_assessments
from fedpath_server.hub.federation import Federation
from fedpath_server.hub.roster import Roster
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
        rivals = self._rivals(champions) or {"the base model": self._ledger.checkpoint(run, 0)}
        sites = self._roster.members("holdout")
        tainted = {s: "it trained this model" for s in sites if s in card.lineage.training_sites}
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
            incumbent_version=champions[-1].version if champions else None,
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

    def _rivals(self, champions: list[ModelCard]) -> dict[str, Model]:
        """The champion, and the best past one, so that small losses cannot add up."""
        if not champions:
            return {}
        current, best = champions[-1], max(reversed(champions), key=_held_out_merit)
        rivals = {f"the champion (version {current.version})": current}
        if best.version != current.version:
            rivals[f"the best past champion (version {best.version})"] = best
        return {label: self._registry.model(card) for label, card in rivals.items()}


def _held_out_merit(champion: ModelCard) -> float:
    sites = champion.gate.sites.values() if champion.gate else ()
    names = champion.spec.recipe.metrics
    return fmean(m.value for site in sites for n in names if (m := site.candidate.metric(n)))
